package config

import (
	"log/slog"
	"sync"
)

// maxLogged bounds the memory of a Log, since some texts hold names from configuration.
const maxLogged = 4096

// Log tells the operator of each ignored feature once, however many resources use it. It is safe for concurrent use.
type Log struct {
	logger *slog.Logger
	mu     sync.Mutex
	seen   map[string]struct{}
}

// NewLog returns a Log that writes to logger.
func NewLog(logger *slog.Logger) *Log { return &Log{logger: logger, seen: map[string]struct{}{}} }

// Note logs those of a resource's ignored fields that are new.
func (l *Log) Note(kind, name string, ignored Findings) {
	for _, f := range ignored {
		if text := f.Err.Error(); l.first(text) {
			l.logger.Info("configuration has no effect", "what", text, "kind", kind, "name", name, "field", f.Path)
		}
	}
}

func (l *Log) first(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, seen := l.seen[text]; seen || len(l.seen) >= maxLogged {
		return false
	}
	l.seen[text] = struct{}{}
	return true
}
