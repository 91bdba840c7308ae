// Hearth is a small proxy that takes Envoy's bootstrap, flags and control planes. It is built on the library's public
// API alone.
//
// Usage:
//
//	hearth -c envoy.yaml [flags]
//	hearth -c envoy.yaml --mode validate
//	hearth status --admin ADDRESS
//	hearth record DIR -c envoy.yaml
//
// It exits with 0 after SIGTERM, and with 1 for a bad configuration.
//
// Appliances and old authorities issue certificates with negative serial numbers, which Envoy accepts:
//
//go:debug x509negativeserial=1
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/hearth/hearth/internal/launcher"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/proxy/filter/all"
	"github.com/hearth/hearth/server"
)

func main() {
	paceCollector()
	os.Exit(run(os.Args[1:], os.Stdout, os.Stderr, trapSignals))
}

// trapSignals returns the signals that ask the proxy to stop.
func trapSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	// Log rotation sends the first two, and a log reader that has gone causes the third. Envoy lives on. SIGUSR1 is heeded
	// once there are logs to reopen.
	signal.Ignore(syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGPIPE)
	return signals
}

// run returns the exit status. It calls trap only to serve, so that a signal ends the other commands as it does any.
func run(args []string, stdout, stderr io.Writer, trap func() <-chan os.Signal) int {
	var signals <-chan os.Signal
	var err error
	if len(args) > 0 && args[0] == "status" {
		err = status(args[1:], stdout)
	} else if len(args) > 0 && args[0] == "explain" {
		err = explain(args[1:], stdout)
	} else if len(args) > 0 && args[0] == "record" {
		err = record(args[1:], stdout, stderr)
	} else {
		err = proxyMain(args, stdout, stderr, func() <-chan os.Signal {
			signals = trap()
			return signals
		})
	}
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return 0
	}
	if !errors.Is(err, errNotReady) { // the page has said so
		unlessSignalled(signals, func() { fmt.Fprintln(stderr, err) })
	}
	return 1
}

// unlessSignalled runs work that can block for ever, as on a pipe or a terminal, and reports whether it ended before a
// signal came.
func unlessSignalled(signals <-chan os.Signal, work func()) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-signals:
		return false
	case <-done:
		return true
	}
}

func proxyMain(args []string, stdout, stderr io.Writer, trap func() <-chan os.Signal) error {
	f, err := parseFlags(args, stdout)
	if err != nil {
		return err
	}
	opts := f.options
	opts.Filters = proxy.Filters(proxy.Options{Filters: all.Filters()})
	switch {
	case f.version:
		fmt.Fprintf(stdout, "\nhearth  version: %s\n\n", launcher.EnvoyVersion())
		return nil
	case f.hotRestartVersion:
		fmt.Fprintln(stdout, "disabled")
		return nil
	case f.mode == "validate":
		return validate(f, opts, stdout)
	}

	signals := trap()
	var boot *server.Bootstrap
	var log *logFile
	if !unlessSignalled(signals, func() { boot, log, err = f.openFiles() }) {
		return nil
	}
	if err != nil {
		return err
	}
	if log != nil {
		defer log.close()
		stderr = log
	}
	opts.Logger = slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: opts.LogLevel}))
	if f.concurrency > 0 {
		runtime.GOMAXPROCS(int(f.concurrency))
	}

	alive, quit := context.WithCancel(context.Background())
	defer quit()
	opts.Quit = quit
	srv, err := server.New(boot, opts)
	if err != nil {
		return err
	}
	defer srv.Close()
	if len(f.inert) > 0 {
		srv.Logger().Info("flags have no effect", "flags", f.inert)
	}
	if f.mode == "init_only" {
		return nil
	}
	defer reopenOnSignal(srv, log)()
	return serve(alive, quit, srv, signals)
}

// openFiles reads the bootstrap, writes the base id and opens the log, which is nil for stderr.
func (f *flags) openFiles() (boot *server.Bootstrap, log *logFile, err error) {
	boot, err = f.bootstrap(f.allowUnknown)
	if err != nil {
		return nil, nil, err
	}
	if f.baseIDPath != "" {
		if err := os.WriteFile(f.baseIDPath, fmt.Append(nil, f.baseID), 0o644); err != nil {
			return nil, nil, fmt.Errorf("--base-id-path: %w", err)
		}
	}
	if f.logPath == "" {
		return boot, nil, nil
	}
	log = &logFile{path: f.logPath}
	return boot, log, log.open()
}

// serve runs until a signal comes, then drains. A second signal, or a call of quit at any time, ends it at once.
func serve(alive context.Context, quit func(), srv *server.Server, signals <-chan os.Signal) error {
	serving, drain := context.WithCancel(alive)
	defer drain()
	go func() {
		for _, step := range []func(){drain, quit} {
			select {
			case s := <-signals:
				srv.Logger().Info("shutting down", "signal", s.String())
				step()
			case <-alive.Done():
			}
		}
	}()

	if err := srv.Start(serving); err != nil && serving.Err() == nil {
		return err
	}
	<-serving.Done()
	_ = srv.Shutdown(alive) // it fails only when it was told to stop waiting
	return nil
}
