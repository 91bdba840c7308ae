package main

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// asProgram, in the environment, turns the test binary into hearth.
const asProgram = "HEARTH_TEST_AS_PROGRAM"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// process starts hearth, and returns what sends it SIGTERM and checks how it ends.
func process(t *testing.T, stderr *os.File, args ...string) (terminate func(want string)) {
	self, err := os.Executable()
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), asProgram+"=1"), stderr
	must(t, cmd.Start())
	return func(want string) {
		t.Helper()
		must(t, cmd.Process.Signal(syscall.SIGTERM))
		if err := cmd.Wait(); cmd.ProcessState.String() != want {
			t.Errorf("hearth %q ended with %v, want %s", args, err, want)
		}
	}
}

func TestSIGTERMEndsAReadThatBlocks(t *testing.T) {
	for mode, want := range map[string]string{"serve": "exit status 0", "validate": "signal: terminated"} {
		path := filepath.Join(t.TempDir(), "pipe")
		must(t, syscall.Mkfifo(path, 0o600))
		terminate := process(t, os.Stderr, "-c", path, "--mode", mode)
		var writer *os.File
		eventually(t, func() bool { // it opens once there is a reader
			writer, _ = os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
			return writer != nil
		})
		terminate(want)
		must(t, writer.Close())
	}
}

func TestSIGTERMEndsStatus(t *testing.T) {
	silent, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer silent.Close()
	must(t, silent.SetDeadline(time.Now().Add(time.Minute)))
	terminate := process(t, os.Stderr, "status", "--admin", silent.Addr().String(), "--timeout", "1h")
	conn, err := silent.Accept()
	must(t, err)
	defer conn.Close()
	terminate("signal: terminated")
}

func TestProxyOutlivesTheReaderOfItsLog(t *testing.T) {
	reader, log, err := os.Pipe()
	must(t, err)
	defer log.Close()
	must(t, reader.Close())
	address := filepath.Join(t.TempDir(), "admin")
	terminate := process(t, log, "--config-yaml", "admin: {address: {socket_address: {address: 127.0.0.1, port_value: 0}}}", "--admin-address-path", address)
	eventually(t, func() bool {
		_, err := os.Stat(address)
		return err == nil
	})
	terminate("exit status 0")
}

func TestStalledReaderOfTheLogHoldsUpNeitherStartNorSignals(t *testing.T) {
	reader, log, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	defer log.Close()
	must(t, log.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
	if _, err := log.Write(make([]byte, 4<<20)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the pipe did not fill: %v", err)
	}
	path := filepath.Join(t.TempDir(), "admin")
	terminate := process(t, log, "--config-yaml", "admin: {address: {socket_address: {address: 127.0.0.1, port_value: 0}}}", "--admin-address-path", path, "--cpuset-threads")
	eventually(t, func() bool {
		address, _ := os.ReadFile(path)
		code, _ := hearth("status", "--admin", string(address))
		return code == 0
	})
	terminate("exit status 0")
}
