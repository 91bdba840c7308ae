package guard

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/internal/test/bubble"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestPanicBecomesAnError(t *testing.T) {
	_, err := Timed(func() (int, error) { panic("boom") }, nil)
	if p, ok := errors.AsType[*PanicError](err); !ok || p.Error() != "panic: boom" || len(p.Stack) == 0 {
		t.Errorf("got %v, want the panic with its stack", err)
	}
}

func TestSlowCallIsAbandonedAndReleased(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		start, released := time.Now(), make(chan int)
		_, err := Timed(func() (int, error) { time.Sleep(time.Hour); return 7, nil }, func(n int) { released <- n })
		if !errors.Is(err, ErrSlow) || time.Since(start) != Limit {
			t.Errorf("got %v after %v, want ErrSlow after %v", err, time.Since(start), Limit)
		}
		if got := <-released; got != 7 {
			t.Errorf("released %d, want 7", got)
		}
	})
}

func TestUntilWaitsForTheContextAndThenTheLimit(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		start, stuck := time.Now(), make(chan int)
		defer close(stuck)
		_, err := Until(ctx, func() (int, error) { return <-stuck, nil })
		if !errors.Is(err, ErrSlow) || time.Since(start) != time.Minute+Limit {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestCallbackThatEndsItsGoroutineFails(t *testing.T) {
	if _, err := Until(t.Context(), func() (int, error) { runtime.Goexit(); return 0, nil }); !Failed(err) {
		t.Errorf("got %v, want a failure", err)
	}
}
