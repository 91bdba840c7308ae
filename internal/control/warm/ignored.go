package warm

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/hearth/hearth/config"
)

// maxLogged bounds the memory of an IgnoredLog, since some texts hold names from configuration.
const maxLogged = 4096

// IgnoredLog tells the operator of each ignored feature once, however many resources use it. It is safe for concurrent use.
type IgnoredLog struct {
	logger *slog.Logger
	seen   sync.Map     // by text
	count  atomic.Int32 // of seen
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
	if _, seen := l.seen.Load(text); seen || l.count.Load() >= maxLogged {
		return false
	}
	if _, seen := l.seen.LoadOrStore(text, struct{}{}); seen {
		return false
	}
	l.count.Add(1)
	return true
}
