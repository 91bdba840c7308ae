// Package pgtest runs a real PostgreSQL, and PgBouncer before it, for a test.
// They listen only on unix sockets in a temporary folder.
package pgtest

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth/hearth/presence/internal/testrig"
)

// The ports only name the sockets.
const (
	serverPort = 5432
	poolerPort = 6432
)

// Server is a PostgreSQL server. It is stopped when its test ends.
type Server struct {
	// DSN connects as the superuser. Further keywords may be appended to it.
	DSN string

	t        testing.TB
	bin, dir string
	owner    *syscall.Credential // nil unless the test runs as root, which the programs refuse
	settings []string
	server   *process
	frozen   []int
}

// find returns a program on the PATH, or else where Debian puts it.
func find(t testing.TB, name, debian string) string {
	t.Helper()
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	paths, _ := filepath.Glob(debian)
	if len(paths) == 0 {
		t.Skipf("%s is not installed: on Debian, install the packages postgresql and pgbouncer", name)
	}
	return paths[len(paths)-1]
}

// Start starts a server with any further settings, each NAME=VALUE, and waits
// until it serves. It skips the test if PostgreSQL is not installed.
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	s := &Server{t: t, settings: settings}
	// The other programs lie beside initdb itself, and maybe not beside a link to it.
	initdb, err := filepath.EvalSymlinks(find(t, "initdb", "/usr/lib/postgresql/*/bin/initdb"))
	s.must(err)
	s.bin = filepath.Dir(initdb)
	s.dir, err = os.MkdirTemp("", "pg") // t.TempDir is private, and too long for a socket
	s.must(err)
	t.Cleanup(func() { s.must(os.RemoveAll(s.dir)) })
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		s.must(err)
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		s.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		s.must(os.Chown(s.dir, uid, gid))
	}
	s.DSN = s.dsn(serverPort)
	s.run(initdb, "--pgdata=data", "--username=postgres", "--auth=trust", "--no-sync", "--no-locale", "--encoding=UTF8")
	t.Cleanup(s.Kill)
	s.Restart()
	return s
}

func (s *Server) dsn(port int) string {
	return fmt.Sprintf("host=%s port=%d user=postgres dbname=postgres sslmode=disable", s.dir, port)
}

func (s *Server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *Server) command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = s.dir, []string{"LC_ALL=C", "PATH=" + os.Getenv("PATH")}, testrig.DieWithParent()
	cmd.SysProcAttr.Credential = s.owner
	return cmd
}

func (s *Server) run(path string, args ...string) {
	s.t.Helper()
	if out, err := s.command(path, args...).CombinedOutput(); err != nil {
		s.t.Fatalf("%s: %v\n%s", path, err, out)
	}
}

type process struct {
	*os.Process
	exited chan struct{}
}

func (p *process) stop(sig syscall.Signal) {
	_ = p.Signal(sig)
	<-p.exited
}

// serve starts a program, and waits until dsn answers.
func (s *Server) serve(dsn, path string, args ...string) *process {
	s.t.Helper()
	log, err := os.Create(filepath.Join(s.dir, filepath.Base(path)+".log"))
	s.must(err)
	defer log.Close()
	cmd := s.command(path, args...)
	cmd.Stderr = log
	s.must(cmd.Start())
	p := &process{cmd.Process, make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	testrig.Eventually(s.t, func() string {
		text, _ := os.ReadFile(log.Name())
		select {
		case <-p.exited:
			s.t.Fatalf("%s exited:\n%s", path, text)
		default:
		}
		if _, err := query(dsn, "SELECT 1"); err != nil {
			return fmt.Sprintf("%v\n%s", err, text)
		}
		return ""
	})
	return p
}

// query returns the rows of the last statement, each as a line of text.
func query(dsn, statements string) ([]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	results, err := conn.PgConn().Exec(ctx, statements).ReadAll()
	if err != nil {
		return nil, err
	}
	var lines []string
	for _, row := range results[len(results)-1].Rows {
		lines = append(lines, string(bytes.Join(row, []byte(" "))))
	}
	return lines, nil
}

// SQL runs statements as the superuser, and returns the rows of the last one, a
// line for each.
func (s *Server) SQL(t testing.TB, statements string) string {
	t.Helper()
	lines, err := query(s.DSN, statements)
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(lines, "\n")
}

// Restart starts a killed server again.
func (s *Server) Restart() {
	s.t.Helper()
	args := []string{"-D", "data", "-k", s.dir, "-p", strconv.Itoa(serverPort)}
	// Writes outlive a crash of the server without fsync.
	for _, setting := range append([]string{"listen_addresses=", "fsync=off", "shared_buffers=16MB", "max_connections=200"}, s.settings...) {
		args = append(args, "-c", setting)
	}
	s.server = s.serve(s.DSN, filepath.Join(s.bin, "postgres"), args...)
}

// Kill stops the server with no checkpoint, so that it next starts as after a crash.
func (s *Server) Kill() {
	if s.server != nil {
		s.Thaw()
		s.server.stop(syscall.SIGQUIT)
	}
}

// Freeze stops all of the server's processes. Connections stay open, and nothing
// answers.
func (s *Server) Freeze() {
	s.t.Helper()
	s.must(s.server.Signal(syscall.SIGSTOP))
	// Each child leads a process group of its own, so they must be listed.
	out, err := exec.Command("pgrep", "-P", strconv.Itoa(s.server.Pid)).Output()
	s.frozen = []int{s.server.Pid}
	s.must(err)
	for field := range strings.FieldsSeq(string(out)) {
		pid, err := strconv.Atoi(field)
		s.must(err)
		s.frozen = append(s.frozen, pid)
		_ = syscall.Kill(pid, syscall.SIGSTOP) // it may have exited, but its stopped parent has not reaped it
	}
}

// Thaw undoes Freeze.
func (s *Server) Thaw() {
	for _, pid := range slices.Backward(s.frozen) {
		_ = syscall.Kill(pid, syscall.SIGCONT)
	}
	s.frozen = nil
}

// Backup copies the server's data, and returns what restarts the server from
// that copy.
func (s *Server) Backup() (restore func()) {
	s.t.Helper()
	s.run(filepath.Join(s.bin, "pg_basebackup"), "--dbname="+s.DSN, "--pgdata=backup", "--checkpoint=fast", "--no-sync")
	return func() {
		s.t.Helper()
		s.Kill()
		s.must(os.RemoveAll(filepath.Join(s.dir, "data")))
		s.must(os.Rename(filepath.Join(s.dir, "backup"), filepath.Join(s.dir, "data")))
		s.Restart()
	}
}

// Pooler starts PgBouncer in transaction mode, with fewer connections to the
// server than one store opens, and returns its DSN. It skips the test if
// PgBouncer is not installed.
func (s *Server) Pooler(t testing.TB) string {
	t.Helper()
	path := find(t, "pgbouncer", "/usr/sbin/pgbouncer")
	config := fmt.Sprintf(`[databases]
postgres = host=%[1]s port=%[2]d user=postgres
[pgbouncer]
unix_socket_dir = %[1]s
listen_port = %[3]d
auth_type = any
pool_mode = transaction
default_pool_size = 2
max_client_conn = 500
server_round_robin = 1
server_login_retry = 1
`, s.dir, serverPort, poolerPort)
	s.must(os.WriteFile(filepath.Join(s.dir, "pgbouncer.ini"), []byte(config), 0o644))
	pooler := s.serve(s.dsn(poolerPort), path, "pgbouncer.ini")
	t.Cleanup(func() { pooler.stop(syscall.SIGKILL) })
	return s.dsn(poolerPort)
}
