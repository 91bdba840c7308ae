package proxy_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hearth/hearth/server"
)

func namedPipe(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "pipe")
	must(t, syscall.Mkfifo(path, 0o600))
	return path
}

func TestNamedPipeWithNobodyAtTheOtherEndIsRejected(t *testing.T) {
	path := namedPipe(t)
	for want, s := range map[string]setup{
		"not a regular file":  {routes: "{match: {prefix: /}, direct_response: {status: 200, body: {filename: " + path + "}}}"},
		syscall.ENXIO.Error(): {manager: "access_log: [" + fileLog(path, "", "") + "]"},
	} {
		srv, err := server.New(s.bootstrap(t), s.serverOptions())
		if err == nil {
			srv.Close()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}

func TestFullPipeHoldsUpNeitherRequestsNorClose(t *testing.T) {
	t.Parallel()
	path := namedPipe(t)
	reader, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	must(t, err)
	defer reader.Close()
	f := setup{manager: "access_log: [" + fileLog(path, "", "") + "]", clusters: web(named(t, "web"))}.start(t)
	for range 30 {
		equal(t, "answer", f.get("/"+strings.Repeat("a", 50<<10)).String(), "200 web")
	}
	closed := make(chan struct{})
	go func() { f.Close(); close(closed) }()
	receive(t, closed)
}

func TestStalledStdoutDoesNotHoldUpClose(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(t, err)
	defer writer.Close()
	defer reader.Close()
	f := func() *front {
		defer func(real *os.File) { os.Stdout = real }(os.Stdout)
		os.Stdout = writer
		return setup{manager: "access_log: [" + fileLog("/dev/stdout", "", "") + "]"}.start(t)
	}()
	for range 30 {
		f.get("/" + strings.Repeat("a", 50<<10))
	}
	closed := make(chan struct{})
	go func() { f.Close(); close(closed) }()
	receive(t, closed)
}
