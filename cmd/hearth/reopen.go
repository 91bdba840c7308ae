package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/hearth/hearth/server"
)

// logFile is the file of --log-path. Nil is none.
type logFile struct {
	path string
	out  atomic.Pointer[os.File]
}

// open opens the file by its name. After an error it goes on as it was.
func (l *logFile) open() error {
	if l == nil {
		return nil
	}
	out, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return fmt.Errorf("--log-path: %w", err)
	}
	if old := l.out.Swap(out); old != nil {
		old.Close()
	}
	return nil
}

func (l *logFile) Write(p []byte) (int, error) {
	out := l.out.Load()
	n, err := out.Write(p)
	if errors.Is(err, os.ErrClosed) && l.out.Load() != out { // it was reopened meanwhile
		more, err := l.Write(p[n:])
		return n + more, err
	}
	return n, err
}

func (l *logFile) close() { l.out.Load().Close() }

// reopenOnSignal has SIGUSR1 reopen the log and the access logs, until stop is called.
func reopenOnSignal(srv *server.Server, log *logFile) (stop func()) {
	rotated := make(chan os.Signal, 1)
	signal.Notify(rotated, syscall.SIGUSR1)
	go func() {
		for range rotated {
			if err := errors.Join(log.open(), srv.ReopenLogs()); err != nil {
				srv.Logger().Warn("a log was not reopened", "error", err)
			}
		}
	}()
	return func() {
		signal.Stop(rotated)
		close(rotated)
	}
}
