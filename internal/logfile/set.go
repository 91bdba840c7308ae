package logfile

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hearth/hearth/stats"
)

// Set holds files by their paths, for writers that must not even wait for one to open. They stay open until it closes.
type Set struct {
	logger *slog.Logger
	lost   func() *atomic.Uint64

	mu    sync.Mutex
	files map[string]*File // nil once closed
}

// NewSet returns an empty set, which counts the lines that it loses in the registry.
func NewSet(logger *slog.Logger, registry *stats.Registry) *Set {
	return &Set{logger: logger, files: map[string]*File{}, lost: sync.OnceValue(func() *atomic.Uint64 {
		return registry.NewScope().Counter("event_logs.logs_dropped")
	})}
}

// Open opens a file now, and not with its first line.
func (s *Set) Open(path string) error {
	if f := s.file(path); f != nil {
		return f.Reopen()
	}
	return nil
}

// Write queues a line for a file. If that cannot be opened the line is lost, and the next one tries again.
func (s *Set) Write(path string, line []byte) {
	if f := s.file(path); f != nil {
		f.Write(line, s.lost())
	}
}

// file returns nil once the set is closed.
func (s *Set) file(path string) *File {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.files != nil && s.files[path] == nil {
		s.files[path] = unopened(path, s.logger)
	}
	return s.files[path]
}

// Reopen is [File.Reopen] for each file.
func (s *Set) Reopen() error {
	s.mu.Lock()
	files := slices.Collect(maps.Values(s.files))
	s.mu.Unlock()
	var errs []error
	for _, f := range files {
		errs = append(errs, f.Reopen())
	}
	return errors.Join(errs...)
}

// Close writes out what is pending, and closes the files.
func (s *Set) Close() {
	s.mu.Lock()
	files := s.files
	s.files = nil
	s.mu.Unlock()
	var closing sync.WaitGroup
	for _, f := range files {
		closing.Go(func() { _ = f.Close() }) // a file reports its own losses
	}
	closing.Wait()
}
