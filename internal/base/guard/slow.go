package guard

import (
	"context"
	"errors"
	"time"
)

// Limit is how long an embedder's callback may hold up the other resources of an update.
const Limit = 5 * time.Second

// ErrSlow is returned for a call that was abandoned.
var ErrSlow = errors.New("the callback did not return within " + Limit.String())

// Timed is [Call] that returns [ErrSlow] after [Limit]. Go cannot stop f, so it runs on; when it does return, abandoned
// is called, if not nil, to release what it made. So f must not write to anything that the caller reads after ErrSlow.
func Timed[T any](f func() (T, error), abandoned func(T)) (T, error) {
	now := make(chan struct{})
	close(now)
	return callApart(now, f, abandoned)
}

// Until is [Call] for a function that may run for as long as ctx lasts. If it is still running [Limit] after that, it is
// abandoned as in [Timed], so that it cannot keep a server from closing.
func Until[T any](ctx context.Context, f func() (T, error)) (T, error) {
	return callApart(ctx.Done(), f, nil)
}

// callApart runs f on a goroutine of its own, and abandons it [Limit] after due is closed.
func callApart[T any](due <-chan struct{}, f func() (T, error), abandoned func(T)) (T, error) {
	var result, none T
	var err error
	done, gone := make(chan struct{}), make(chan struct{})
	go func() {
		err = &PanicError{Value: "the callback ended its goroutine"} // unless it returns
		defer func() {
			select {
			case done <- struct{}{}:
			case <-gone:
				if abandoned != nil {
					abandoned(result)
				}
			}
		}()
		result, err = Call(f)
	}()
	select {
	case <-done:
		return result, err
	case <-due:
	}
	select {
	case <-done:
		return result, err
	case <-time.After(Limit):
		close(gone)
		return none, ErrSlow
	}
}
