package warm

import (
	"log/slog"
	"sync"

	"github.com/hearth/hearth/config"
)

// maxLogged bounds the memory of an IgnoredLog, since some texts hold names from configuration.
const maxLogged = 4096

// IgnoredLog tells the operator of each ignored feature once, however many resources use it. It is safe for concurrent use.
type IgnoredLog struct {
	logger *slog.Logger
	mu     sync.Mutex
	seen   map[string]struct{}
}

// Note logs those of a resource's ignored fields that are new.
func (l *IgnoredLog) Note(kind, name string, ignored config.Findings) {
	for _, f := range ignored {
		if text := f.Err.Error(); l.first(text) {
			l.logger.Info("configuration has no effect", "what", text, "kind", kind, "name", name, "field", f.Path)
		}
	}
}

func (l *IgnoredLog) first(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, seen := l.seen[text]; seen || len(l.seen) >= maxLogged {
		return false
	}
	l.seen[text] = struct{}{}
	return true
}
