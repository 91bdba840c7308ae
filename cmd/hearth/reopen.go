package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/hearth/hearth/server"
)

// reopenOnSignal has SIGUSR1 reopen the access logs, until stop is called.
func reopenOnSignal(srv *server.Server) (stop func()) {
	rotated := make(chan os.Signal, 1)
	signal.Notify(rotated, syscall.SIGUSR1)
	go func() {
		for range rotated {
			if err := srv.ReopenLogs(); err != nil {
				srv.Logger().Warn("an access log was not reopened", "error", err)
			}
		}
	}()
	return func() {
		signal.Stop(rotated)
		close(rotated)
	}
}
