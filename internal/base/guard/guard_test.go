package guard

import (
	"errors"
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
