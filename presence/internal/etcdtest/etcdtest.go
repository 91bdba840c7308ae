// Package etcdtest runs a real etcd server on loopback for a test.
package etcdtest

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hearth/hearth/presence/internal/testrig"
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

// Server is one member of an etcd cluster. It is killed when its test ends.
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

// Start starts a cluster of one member with any further flags, and waits until
// it serves.
func Start(t testing.TB, flags ...string) *Server {
	t.Helper()
	return StartCluster(t, 1, flags...)[0]
}

// StartCluster is Start for a cluster of any size.
func StartCluster(t testing.TB, size int, flags ...string) []*Server {
	t.Helper()
	var err error
	for range 3 { // another process may take a port before etcd does
		var members []*Server
		var peers []string
		for range size {
			s := &Server{t: t, dir: t.TempDir(), Endpoint: freeAddress(t), peer: freeAddress(t)}
			t.Cleanup(s.Kill)
			members, peers = append(members, s), append(peers, s.peer+"=http://"+s.peer)
		}
		for _, s := range members {
			s.flags = append([]string{"--initial-cluster=" + strings.Join(peers, ",")}, flags...)
			s.launch()
		}
		if !slices.ContainsFunc(members, func(s *Server) bool { err = s.await(); return err != nil }) {
			return members
		}
		for _, s := range members {
			s.Kill()
		}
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
		l, err = net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", 20000+rand.N(12000)))
		if err == nil {
			_ = l.Close()
			return l.Addr().String()
		}
	}
	t.Fatal(err)
	return ""
}

func (s *Server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) launch() {
	path, err := binary()
	if err != nil {
		s.t.Fatalf("finding etcd (set HEARTH_ETCD to use your own): %v", err)
	}
	log, err := os.Create(s.path("log"))
	s.must(err)
	defer log.Close()
	client, peer := "http://"+s.Endpoint, "http://"+s.peer
	cmd := exec.Command(path, append([]string{
		"--name=" + s.peer, "--data-dir=" + s.path("data"),
		"--listen-client-urls=" + client, "--advertise-client-urls=" + client,
		"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer,
		// Writes outlive SIGKILL without it, and a busy disk would delay expiries.
		"--unsafe-no-fsync",
	}, s.flags...)...)
	cmd.Stderr, cmd.SysProcAttr = log, testrig.DieWithParent()
	s.must(cmd.Start())
	exited := make(chan struct{})
	s.cmd, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
}

// await reads the log, which tells that this process serves; an answer on the
// port would not.
func (s *Server) await() error {
	for timeout := time.After(3 * time.Minute); ; {
		text, _ := os.ReadFile(s.path("log"))
		if bytes.Contains(text, []byte("serving client traffic")) {
			return nil
		}
		select {
		case <-s.exited:
			text, _ = os.ReadFile(s.path("log"))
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
	s.must(os.RemoveAll(s.path("data")))
}

// Restart starts a killed server again.
func (s *Server) Restart() {
	s.t.Helper()
	s.launch()
	s.must(s.await())
}

// Backup copies the server's data, leases included, and returns what restarts
// the server from that copy.
func (s *Server) Backup() (restore func()) {
	s.t.Helper()
	s.Kill()
	s.must(os.CopyFS(s.path("backup"), os.DirFS(s.path("data"))))
	s.Restart()
	return func() {
		s.t.Helper()
		s.Wipe()
		s.must(os.Rename(s.path("backup"), s.path("data")))
		s.Restart()
	}
}

// Signal sends a signal, such as SIGSTOP, to the server.
func (s *Server) Signal(sig os.Signal) {
	s.t.Helper()
	s.must(s.cmd.Process.Signal(sig))
}

// IsLeader asks the server whether it leads its cluster.
func (s *Server) IsLeader() bool {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}
	resp, err := client.Get("http://" + s.Endpoint + "/metrics")
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	metrics, _ := io.ReadAll(resp.Body)
	return bytes.Contains(metrics, []byte("\netcd_server_is_leader 1"))
}
