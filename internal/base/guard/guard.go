// Package guard runs an embedder's code so that a panic or a hang costs only its own resource.
package guard

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
)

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
