package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/hearth/hearth/internal/test/peer"
)

const module = "github.com/hearth/hearth"

// program is a proxy in a process of its own.
type program struct {
	*peer.Process
	address string
}

// launcher starts a proxy that is to answer /ready at an address.
type launcher func(ctx context.Context, address string) (*peer.Process, error)

// launch starts a proxy on a free address, and waits until it is ready.
func (s *suite) launch(ctx context.Context, start launcher) (program, error) {
	address, err := peer.FreeAddress()
	if err != nil {
		return program{}, err
	}
	process, err := start(ctx, address)
	if err != nil {
		return program{}, err
	}
	s.atEnd(process.Stop)
	p := program{process, address}
	return p, s.awaitReady(ctx, p, address)
}

// awaitReady waits until one of a proxy's listeners answers.
func (s *suite) awaitReady(ctx context.Context, p program, address string) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	transport := newTransport()
	defer transport.CloseIdleConnections()
	if err := p.Await(ctx, func() error { return get(ctx, transport, "http://"+address+"/ready") }); err != nil {
		return fmt.Errorf("the proxy did not become ready: %w", err)
	}
	return nil
}

// coreForProxies is reserveCore, once the binary has been built on all cores.
func (s *suite) coreForProxies(ctx context.Context) (alone func(launcher) launcher, err error) {
	if _, err := s.hearthCommand(ctx); err != nil {
		return nil, err
	}
	return s.reserveCore()
}

// spent measures the CPU that the process takes during the work.
func (p program) spent(work func() error) (cost, error) {
	before := processCPU(p.Pid())
	err := work()
	return cost{cpu: processCPU(p.Pid()) - before}, err
}

// hearth launches the binary with the bootstrap for an address.
func (s *suite) hearth(bootstrap func(address string) string) launcher {
	return func(ctx context.Context, address string) (*peer.Process, error) {
		command, err := s.hearthCommand(ctx)
		if err != nil {
			return nil, err
		}
		return peer.Start(ctx, command, bootstrap(address), os.Stderr)
	}
}

// hearthCommand is the binary's path, as a shell reads it. The binary is built if none was given.
func (s *suite) hearthCommand(ctx context.Context) (command string, err error) {
	if s.hearthBinary == "" {
		s.hearthBinary, err = s.build(ctx, "cmd/hearth")
	}
	return shellQuote(s.hearthBinary), err
}

func shellQuote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// build compiles one of the module's programs, and returns its path.
func (s *suite) build(ctx context.Context, dir string) (string, error) {
	s.say("building %s", dir)
	path := filepath.Join(s.scratch, filepath.Base(dir))
	if out, err := exec.CommandContext(ctx, "go", "build", "-o", path, module+"/"+dir).CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build %s: %w: %s", dir, err, out)
	}
	return path, nil
}
