package main

import (
	"errors"
	"io"
	"os"
	"syscall"
	"testing"
)

func TestSIGUSR1ReopensTheLog(t *testing.T) {
	dir := t.TempDir()
	signals, exited := make(chan os.Signal, 1), make(chan int, 1)
	args := []string{
		"--config-yaml", "admin: {address: {socket_address: {address: 127.0.0.1, port_value: 0}}}",
		"--admin-address-path", dir + "/admin", "--log-path", dir + "/log",
	}
	go func() { exited <- run(args, os.Stdout, os.Stderr, func() <-chan os.Signal { return signals }) }()
	exists := func(name string) func() bool {
		return func() bool {
			_, err := os.Stat(dir + name)
			return err == nil
		}
	}
	eventually(t, exists("/admin"))
	if err := os.Rename(dir+"/log", dir+"/log.1"); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Kill(os.Getpid(), syscall.SIGUSR1); err != nil {
		t.Fatal(err)
	}
	eventually(t, exists("/log"))
	signals <- syscall.SIGTERM
	<-exited
}

func TestLogFileWritesWhereItWasLastOpened(t *testing.T) {
	log := &logFile{path: t.TempDir() + "/log"}
	write := func(text string) error {
		_, err := io.WriteString(log, text)
		return err
	}
	if err := errors.Join(log.open(), write("a"), os.Rename(log.path, log.path+".1"), write("b"), log.open(), write("c")); err != nil {
		t.Fatal(err)
	}
	log.close()
	rotated, _ := os.ReadFile(log.path + ".1")
	fresh, _ := os.ReadFile(log.path)
	if string(rotated) != "ab" || string(fresh) != "c" {
		t.Errorf("the files have %q and %q, want ab and c", rotated, fresh)
	}
}
