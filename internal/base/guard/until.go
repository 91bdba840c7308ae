package guard

import (
	"context"
	"time"
)

// Until is [Call] for a function that may run for as long as ctx lasts. If it is still running [Limit] after that, it is
// abandoned as in [Timed], so that it cannot keep a server from closing.
func Until[T any](ctx context.Context, f func() (T, error)) (T, error) {
	var result T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = Call(f)
	}()
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
	}
	select {
	case <-done:
		return result, err
	case <-time.After(Limit):
		var zero T
		return zero, ErrSlow
	}
}
