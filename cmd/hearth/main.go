// Hearth is a small proxy that takes Envoy's bootstrap, flags and control planes. It is built on the library's public
// API alone.
//
// Usage:
//
//	hearth -c envoy.yaml [flags]
//	hearth -c envoy.yaml --mode validate
//	hearth status --admin ADDRESS
//
// It exits with 0 after SIGTERM, and with 1 for a bad configuration.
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
	"github.com/hearth/hearth/server"
)

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr, trapSignals)) }

// trapSignals returns the signals that ask the proxy to stop.
func trapSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	// Log rotation sends the first two, and a log reader that has gone causes the third. Envoy lives on.
	signal.Ignore(syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGPIPE)
	return signals
}

// run returns the exit status. It calls trap only to serve, so that a signal ends the other commands as it does any.
func run(args []string, stdout, stderr io.Writer, trap func() <-chan os.Signal) int {
	var err error
	if len(args) > 0 && args[0] == "status" {
		err = status(args[1:], stdout)
	} else {
		err = proxyMain(args, stdout, stderr, trap)
	}
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return 0
	}
	if !errors.Is(err, errNotReady) { // the page has said so
		fmt.Fprintln(stderr, err)
	}
	return 1
}

func proxyMain(args []string, stdout, stderr io.Writer, trap func() <-chan os.Signal) error {
	f, err := parseFlags(args, stdout)
	if err != nil {
		return err
	}
	if f.version {
		fmt.Fprintf(stdout, "\nhearth  version: %s\n\n", launcher.EnvoyVersion())
		return nil
	}
	opts := f.options
	opts.Filters = proxy.Filters(proxy.Options{})
	if f.mode == "validate" {
		return validate(f, opts, stdout)
	}

	signals, loaded := trap(), make(chan error, 1)
	var boot *server.Bootstrap
	go func() { // the file may be a pipe or a terminal, which can block for ever
		var err error
		boot, err = f.bootstrap(f.allowUnknown)
		loaded <- err
	}()
	select {
	case <-signals:
		return nil
	case err := <-loaded:
		if err != nil {
			return err
		}
	}

	if f.logPath != "" {
		file, err := os.OpenFile(f.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		if err != nil {
			return fmt.Errorf("--log-path: %w", err)
		}
		defer file.Close()
		stderr = file
	}
	opts.Logger = slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: opts.LogLevel}))
	if len(f.inert) > 0 {
		opts.Logger.Info("flags have no effect", "flags", f.inert)
	}
	if f.concurrency > 0 {
		runtime.GOMAXPROCS(int(f.concurrency))
	}
	return serve(boot, opts, signals)
}

// serve runs until a signal comes, then drains. A second signal, or /quitquitquit at any time, ends it at once.
func serve(boot *server.Bootstrap, opts server.Options, signals <-chan os.Signal) error {
	alive, quit := context.WithCancel(context.Background())
	defer quit()
	serving, drain := context.WithCancel(alive)
	defer drain()
	opts.Quit = quit
	srv, err := server.New(boot, opts)
	if err != nil {
		return err
	}
	defer srv.Close()
	go func() {
		for _, step := range []func(){drain, quit} {
			select {
			case s := <-signals:
				opts.Logger.Info("shutting down", "signal", s.String())
				step()
			case <-alive.Done():
			}
		}
	}()

	if err := srv.Start(serving); err != nil && serving.Err() == nil {
		return err
	}
	<-serving.Done()
	if err := srv.Shutdown(alive); err != nil {
		opts.Logger.Info("stopped without waiting for connections")
	}
	return nil
}
