package stream

import (
	"context"
	"io"
)

// Observer is told where a connection goes, before any of its data is relayed. The connection to the host is nil if none
// could be made. An observer only looks at both.
type Observer func(info *Info, host io.Closer)

type observerKey struct{}

// WithObserver returns a context for the rest of a filter chain. Its terminal filter calls o at most once, on the filters' goroutine.
func WithObserver(ctx context.Context, o Observer) context.Context {
	return context.WithValue(ctx, observerKey{}, Observer(func(info *Info, host io.Closer) {
		o(info, host)
		Observe(ctx, info, host)
	}))
}

// Observe calls the observers of a connection.
func Observe(ctx context.Context, info *Info, host io.Closer) {
	if o, ok := ctx.Value(observerKey{}).(Observer); ok {
		o(info, host)
	}
}
