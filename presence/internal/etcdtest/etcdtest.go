// Package etcdtest runs a real etcd server on loopback for a test.
package etcdtest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// binary is HEARTH_ETCD, or else etcd as the tools module builds it.
var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("HEARTH_ETCD"); path != "" {
		return path, nil
	}
	gomod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOMOD: %w", err)
	}
	tools := filepath.Join(filepath.Dir(strings.TrimSpace(string(gomod))), "tools")
	build := exec.Command("go", "-C", tools, "tool", "-n", "go.etcd.io/etcd/server/v3")
	var stderr bytes.Buffer
	build.Stderr = &stderr
	path, err := build.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w\n%s", build, err, &stderr)
	}
	return strings.TrimSpace(string(path)), nil
})

// Server is an etcd cluster of one member. It is killed when its test ends.
type Server struct {
	// Endpoint is the HOST:PORT for clients. It stays the same across restarts.
	Endpoint string

	t      testing.TB
	peer   string
	dir    string
	flags  []string
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts etcd with any further flags, and waits until it serves.
func Start(t testing.TB, flags ...string) *Server {
	t.Helper()
	s := &Server{t: t, dir: t.TempDir(), flags: flags}
	t.Cleanup(s.Kill)
	var err error
	for range 3 { // another process may take a port before etcd does
		s.Endpoint, s.peer = freeAddress(t), freeAddress(t)
		if err = s.start(); err == nil {
			return s
		}
		s.Wipe()
	}
	t.Fatal(err)
	return nil
}

// freeAddress avoids the ports that the system hands out by itself, so that
// the port is still free when etcd restarts.
func freeAddress(t testing.TB) string {
	var err error
	for range 100 {
		var l net.Listener
		if l, err = net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", 20000+rand.N(12000))); err == nil {
			_ = l.Close()
			return l.Addr().String()
		}
	}
	t.Fatal(err)
	return ""
}

func (s *Server) start() error {
	path, err := binary()
	if err != nil {
		s.t.Fatalf("finding etcd (set HEARTH_ETCD to use your own): %v", err)
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	client, peer := "http://"+s.Endpoint, "http://"+s.peer
	cmd := exec.Command(path, append([]string{
		"--name=test", "--data-dir=" + filepath.Join(s.dir, "data"),
		"--listen-client-urls=" + client, "--advertise-client-urls=" + client,
		"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=test=" + peer,
	}, s.flags...)...)
	cmd.Stderr, cmd.SysProcAttr = log, DieWithParent()
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.cmd, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()

	// Its own log tells that this process serves; an answer on the port would not.
	for timeout := time.After(time.Minute); ; {
		text, _ := os.ReadFile(log.Name())
		if bytes.Contains(text, []byte("serving client traffic")) {
			return nil
		}
		select {
		case <-exited:
			text, _ = os.ReadFile(log.Name())
			return fmt.Errorf("etcd exited:\n%s", text)
		case <-timeout:
			return fmt.Errorf("etcd did not start:\n%s", text)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Kill sends SIGKILL and waits for the process to end.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		<-s.exited
	}
}

// Wipe kills the server and removes its data.
func (s *Server) Wipe() {
	s.t.Helper()
	s.Kill()
	if err := os.RemoveAll(filepath.Join(s.dir, "data")); err != nil {
		s.t.Fatal(err)
	}
}

// Restart starts a killed server again.
func (s *Server) Restart() {
	s.t.Helper()
	if err := s.start(); err != nil {
		s.t.Fatal(err)
	}
}

// Signal sends a signal, such as SIGSTOP, to the server.
func (s *Server) Signal(sig os.Signal) {
	s.t.Helper()
	if err := s.cmd.Process.Signal(sig); err != nil {
		s.t.Fatal(err)
	}
}
