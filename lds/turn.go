package lds

import (
	"context"
	"errors"
	"time"

	"github.com/hearth/hearth/internal/base/guard"
)

// compileLimit is longer than [guard.Limit], since a sound table may be large and the machine busy.
const compileLimit = 30 * time.Second

var (
	errAbandoned   = errors.New("the server has closed")
	errSlowCompile = unanswered{errors.New("compiling did not return within " + compileLimit.String())}
)

// callInTurn is [guard.Call] that abandons f after [compileLimit], or if it outlasts closed by [guard.Limit]. The call holds
// the one place in turn until it returns, so none runs beside an abandoned one.
func callInTurn[T any](closed context.Context, turn chan struct{}, f func() (T, error)) (T, error) {
	var none T
	if closed.Err() != nil {
		return none, errAbandoned
	}
	slow := time.After(compileLimit)
	select {
	case turn <- struct{}{}:
	case <-slow:
		return none, errSlowCompile
	case <-closed.Done():
		return none, errAbandoned
	}
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = guard.Call(f)
		<-turn
		done <- err
	}()
	var limit <-chan time.Time
	for closing := closed.Done(); ; {
		select {
		case err := <-done:
			return result, err
		case <-closing:
			closing, limit = nil, time.After(guard.Limit)
		case <-slow:
			return none, errSlowCompile
		case <-limit:
			return none, errAbandoned
		}
	}
}
