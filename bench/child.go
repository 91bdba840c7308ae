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
	"strings"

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
			err = serveUntilEOF(l, httpBackend(nil).Serve)
		case "http2backend":
			err = serveUntilEOF(l, httpBackend(newHTTP2Transport().Protocols).Serve)
		case "grpcbackend":
			err = serveUntilEOF(l, grpcBackend().Serve)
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

// child is a helper process that serves on a loopback address.
type child struct {
	cmd     *exec.Cmd
	address string
	input   io.Writer
	output  *bufio.Reader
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
	c.input, err = c.cmd.StdinPipe()
	if err != nil {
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
	c.address, err = c.readLine()
	if err != nil {
		c.stop()
		return nil, err
	}
	return c, nil
}
