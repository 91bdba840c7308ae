package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/hearth/hearth/bench/internal/plane"
)

// roleVariable makes this program a helper of another run. Its value is the role, a space and an argument.
const roleVariable = "HEARTH_BENCH_ROLE"

// playRole does not return in a helper process. The helper prints its address, and serves until its input ends.
func playRole() {
	role, arg, _ := strings.Cut(os.Getenv(roleVariable), " ")
	if role == "" {
		return
	}
	l, err := listen()
	if err == nil {
		fmt.Println(l.Addr())
		switch role {
		case "plane":
			err = plane.Serve(l, arg, os.Stdin, os.Stdout)
		case "backend":
			err = serveHTTP(l, backend())
		case "http2backend":
			err = serveHTTP2(l, backend())
		case "grpcbackend":
			err = serveGRPC(l)
		default:
			err = errors.New("unknown role")
		}
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "bench: %s: %v\n", role, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func listen() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") }

// freeAddress is for a program that must be told its port.
func freeAddress() (string, error) {
	l, err := listen()
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}

// child is a process that serves on a loopback address.
type child struct {
	cmd     *exec.Cmd
	address string
	input   io.Writer     // a helper's
	output  *bufio.Reader // a helper's
}

func (c *child) stop() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait()
}

func (c *child) readLine() (string, error) {
	line, err := c.output.ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("a helper process has ended: %w", err)
	}
	return strings.TrimSpace(line), nil
}

func startHelper(ctx context.Context, role, arg string) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	c := &child{cmd: exec.CommandContext(ctx, self)}
	c.cmd.Env, c.cmd.Stderr = append(os.Environ(), roleVariable+"="+role+" "+arg), os.Stderr
	if c.input, err = c.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := c.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := c.cmd.Start(); err != nil {
		return nil, err
	}
	c.output = bufio.NewReader(output)
	if c.address, err = c.readLine(); err != nil {
		c.stop()
		return nil, err
	}
	return c, nil
}

// startProgram runs a program and waits until it answers 200 at http://address/ready.
func (s *suite) startProgram(ctx context.Context, address, program string, args ...string) (*child, error) {
	c := &child{cmd: exec.CommandContext(ctx, program, args...), address: address}
	c.cmd.Stderr = os.Stderr
	if err := c.cmd.Start(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	transport := newTransport()
	defer transport.CloseIdleConnections()
	for {
		err := get(ctx, transport, "http://"+address+"/ready")
		if err == nil {
			return c, nil
		}
		select {
		case <-ctx.Done():
			c.stop()
			return nil, fmt.Errorf("%s did not become ready: %w", program, err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (s *suite) startBinary(ctx context.Context, address, bootstrap string) (*child, error) {
	if s.hearthBinary == "" {
		s.say("building the hearth binary")
		path := filepath.Join(s.scratch, "hearth")
		if out, err := exec.CommandContext(ctx, "go", "build", "-o", path, "github.com/hearth/hearth/cmd/hearth").CombinedOutput(); err != nil {
			return nil, fmt.Errorf("go build (or give -hearth): %w: %s", err, out)
		}
		s.hearthBinary = path
	}
	return s.startProgram(ctx, address, s.hearthBinary, "--log-level", "error", "--config-yaml", bootstrap)
}
