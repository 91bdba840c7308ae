package callout

import (
	"log/slog"

	"github.com/hearth/hearth/internal/logfile"
)

// FailureLog tells the operator why calls fail, without a line for each request. It holds nothing of a listener, so a
// client that outlives its filter can keep it.
type FailureLog struct {
	logger  *slog.Logger
	message string
	firsts  logfile.Firsts[struct{}]
}

// NewFailureLog returns a log whose lines have this message.
func NewFailureLog(logger *slog.Logger, message string) *FailureLog {
	return &FailureLog{logger: logger, message: message}
}

// Note logs the error, if it is the first of its minute.
func (l *FailureLog) Note(err error) {
	if l.firsts.Is(struct{}{}) {
		l.logger.Warn(l.message, "error", err)
	}
}
