package callout

import (
	"log/slog"
	"time"

	"golang.org/x/time/rate"
)

// FailureLog tells the operator why calls fail, without a line for each request.
type FailureLog struct {
	logger  *slog.Logger
	message string
	seldom  rate.Sometimes
}

// NewFailureLog returns a log whose lines have this message.
func NewFailureLog(logger *slog.Logger, message string) *FailureLog {
	return &FailureLog{logger: logger, message: message, seldom: rate.Sometimes{Interval: 10 * time.Second}}
}

// Note logs the error, unless another was logged a short while ago.
func (l *FailureLog) Note(err error) {
	l.seldom.Do(func() { l.logger.Warn(l.message, "error", err) })
}
