// Package peer runs a proxy in a process of its own, for the harnesses that judge or measure one from outside.
package peer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// Process is a running program.
type Process struct {
	cmd    *exec.Cmd
	cancel func()
	ended  chan struct{}
}

// Start runs a binary that takes Envoy's flags. The shell reads command, which may have flags and quotes of its own. The
// bootstrap is YAML or JSON. All output goes to log.
func Start(ctx context.Context, command, bootstrap string, log io.Writer) (*Process, error) {
	dir, err := os.MkdirTemp("", "hearth-peer-")
	if err != nil {
		return nil, err
	}
	remove := func() { _ = os.RemoveAll(dir) } // at worst a small file stays
	path := filepath.Join(dir, "bootstrap.yaml")
	if err := os.WriteFile(path, []byte(bootstrap), 0o600); err != nil {
		remove()
		return nil, err
	}
	return start(ctx, log, remove, "/bin/sh", "-c", "exec "+command+` "$@"`, "sh", "-c", path, "--log-level", "error", "--disable-hot-restart")
}

// Run is [Start] for any other program.
func Run(ctx context.Context, log io.Writer, program string, args ...string) (*Process, error) {
	return start(ctx, log, func() {}, program, args...)
}

func start(ctx context.Context, log io.Writer, cleanup func(), program string, args ...string) (*Process, error) {
	ctx, cancel := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = log, log, time.Second
	// A script may start the proxy as its child, so the whole group is ended.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := cmd.Start(); err != nil {
		cancel()
		cleanup()
		return nil, err
	}
	p := &Process{cmd: cmd, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(p.ended)
		_ = cmd.Wait()   // ProcessState has the outcome
		_ = cmd.Cancel() // a script that has ended by itself may have left children
		cleanup()
	}()
	return p, nil
}

// Pid is the id of the process.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Stop kills the process, as the end of its context does, and waits for it. It may be called again.
func (p *Process) Stop() {
	p.cancel()
	<-p.ended
}

// ErrEnded says that a process has ended while something was awaited of it.
var ErrEnded = errors.New("the process has ended")

// Await calls try until it succeeds, or the process or ctx ends. Each pause is a twentieth of the time so far, so that a long
// wait asks little of the process, and a short one is timed as closely.
func (p *Process) Await(ctx context.Context, try func() error) error {
	for began := time.Now(); ; {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		case <-p.ended:
			return fmt.Errorf("%w: %s", ErrEnded, p.cmd.ProcessState)
		case <-time.After(max(time.Since(began)/20, 100*time.Microsecond)):
		}
	}
}

// FreeAddress is a loopback address, for a program that must be told its port.
func FreeAddress() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}
