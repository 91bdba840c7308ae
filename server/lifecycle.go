package server

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"
)

// Start opens the admin address, binds the static listeners, connects to the control plane, and returns when the server
// is ready: its clusters are warm and its listeners accept.
//
// If ctx ends first, Start returns a [*NotReadyError], while start-up goes on. Start may be called again to wait longer.
// Once Shutdown or Close has been called it returns [ErrClosed]. After any other error the server is of no use, and is to
// be closed.
func (s *Server) Start(ctx context.Context) error {
	if !s.started.Swap(true) {
		if err := s.launch(); err != nil {
			s.finish(err)
		}
		close(s.running)
	}
	select {
	case <-s.settled:
	case <-ctx.Done():
	}
	select {
	case <-s.settled:
		if s.draining.Load() {
			return ErrClosed
		}
		return s.startErr
	default:
		return &NotReadyError{Err: context.Cause(ctx), Pending: s.Status().Pending}
	}
}

func (s *Server) launch() error {
	s.startedAt.Store(new(time.Now()))
	if err := s.admin.Listen(s.AdminHandler(), s.opts.Bind, s.opts.AdminAddressPath, s.opts.Logger); err != nil {
		return err
	}
	if s.startsDrained() {
		backend{s}.SetHealthy(false)
	}
	s.loop.Go(s.layers.Watch)
	err := ErrClosed
	s.loop.Do(func() {
		err = errors.Join(s.clusters.Start(s.cdsSource), s.listeners.Start(s.ldsSource))
		if err == nil {
			s.services.start(s.env)
			s.env.Start(s.opts.StartTimeout, s.warmed)
		}
	})
	if err != nil {
		return err
	}
	s.env.Sources.Start()
	if s.loadReports != nil {
		ctx, cancel := context.WithCancel(context.Background())
		s.stopReports = cancel
		s.loop.Go(func(context.Context) { s.upstream.ReportLoad(ctx, s.loadReports, s.node, s.opts.Logger) })
	}
	return nil
}

// warmed runs on the loop when the last phase of start-up has ended.
func (s *Server) warmed(err error) {
	if err == nil && s.draining.Load() {
		err = ErrClosed
	}
	if err == nil {
		err = s.listeners.Accept()
	}
	if err == nil {
		s.opts.Logger.Info("ready", "after", time.Since(*s.startedAt.Load()).Round(time.Millisecond))
	}
	s.finish(err)
}

func (s *Server) finish(err error) {
	s.settle.Do(func() {
		s.startErr = err
		close(s.settled)
	})
}

// live reports whether start-up has succeeded.
func (s *Server) live() bool {
	select {
	case <-s.settled:
		return s.startErr == nil
	default:
		return false
	}
}

// Shutdown stops accepting, asks clients to leave, waits until no connection and no request to a cluster is left, and closes
// the server. Those that outlast [Options.DrainTime] are cut. So are all that remain when ctx ends, and Shutdown then
// returns its error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.draining.Store(true)
	s.admin.StopAccepting()
	defer s.Close()
	draining, cancel := context.WithTimeout(ctx, s.opts.DrainTime)
	defer cancel()
	if err := s.listeners.Shutdown(ctx); err != nil {
		return err
	}
	if s.upstream.AwaitRequests(draining) != nil {
		return ctx.Err()
	}
	return nil
}

// Close stops the server at once and cuts every connection. It returns when all of the server's goroutines have ended,
// so a filter or a watch callback must not call it. Calling it again only waits. A log handler that has
// stalled is waited for a second at most.
func (s *Server) Close() {
	if s.closing.Swap(true) {
		<-s.closed
		return
	}
	defer close(s.closed)
	s.draining.Store(true)
	s.finish(ErrClosed)
	if s.started.Swap(true) {
		<-s.running
	}
	if s.stopReports != nil {
		s.stopReports()
	}
	s.env.Sources.Close() // first, so that the cache keeps all that is subscribed to
	s.listeners.Close()
	s.loop.Do(func() {
		s.services.close()
		s.clusters.Close()
		s.env.Close()
		s.upstream.Close()
	})
	s.loop.Close()
	s.eventLogs.Close()
	s.admin.Close()
	s.opts.logs.Flush()
}

// startsDrained reports whether the directory of flags has the file with which a server starts out failing its health check.
func (s *Server) startsDrained() bool {
	_, err := os.Stat(filepath.Join(s.config.GetFlagsPath(), "drain"))
	return s.config.GetFlagsPath() != "" && err == nil
}
