// Package guard runs an embedder's code so that a panic or a hang costs only its own resource.
package guard

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"
)

// Limit is how long an embedder's callback may hold up the other resources of an update.
const Limit = 5 * time.Second

// ErrSlow is returned for a call that was abandoned.
var ErrSlow = errors.New("the callback did not return within " + Limit.String())

// PanicError is a panic that was recovered.
type PanicError struct {
	Value string
	Stack []byte
	// Cause is the value, if that is an error. It is not wrapped, so that a panic never passes for an ordinary failure.
	Cause error
}

// Error gives the panic's value, without the stack.
func (p *PanicError) Error() string { return "panic: " + p.Value }

// Log writes an error with the panic's value and stack.
func (p *PanicError) Log(logger *slog.Logger, message string) {
	logger.Error(message, "panic", p.Value, "stack", string(p.Stack))
}

// Failed reports whether err tells of a callback that panicked or was abandoned, and so gave no answer.
func Failed(err error) bool {
	_, panicked := errors.AsType[*PanicError](err)
	return panicked || errors.Is(err, ErrSlow)
}

// Run runs f on this goroutine, and returns nil unless it panics.
func Run(f func()) (panicked *PanicError) {
	defer func() {
		if v := recover(); v != nil {
			panicked = Recovered(v)
		}
	}()
	f()
	return nil
}

// Recovered describes what recover has just returned, for a caller that cannot afford the frames of [Run].
func Recovered(v any) *PanicError {
	p := &PanicError{Value: fmt.Sprint(v), Stack: debug.Stack()}
	p.Cause, _ = v.(error)
	return p
}

// Call is [Run] for a function with results. A panic becomes its error.
func Call[T any](f func() (T, error)) (result T, err error) {
	if panicked := Run(func() { result, err = f() }); panicked != nil {
		return result, panicked
	}
	return result, err
}

// Timed is [Call] that returns [ErrSlow] after [Limit]. Go cannot stop f, so it runs on; when it does return, abandoned
// is called, if not nil, to release what it made. So f must not write to anything that the caller reads after ErrSlow.
func Timed[T any](f func() (T, error), abandoned func(T)) (T, error) {
	type outcome struct {
		result T
		err    error
	}
	done, gone := make(chan outcome), make(chan struct{})
	go func() {
		result, err := Call(f)
		select {
		case done <- outcome{result, err}:
		case <-gone:
			if abandoned != nil {
				abandoned(result)
			}
		}
	}()
	timer := time.NewTimer(Limit)
	defer timer.Stop()
	select {
	case o := <-done:
		return o.result, o.err
	case <-timer.C:
		close(gone)
		var zero T
		return zero, ErrSlow
	}
}
