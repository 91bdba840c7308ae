package backoff

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/hearth/hearth/internal/test/bubble"
)

func TestDelayFillsItsRange(t *testing.T) {
	for _, c := range []struct {
		policy  Policy
		retry   int
		ceiling time.Duration
	}{
		{Policy{100, 1000}, 1, 100},
		{Policy{100, 1000}, 4, 800},
		{Policy{100, 1000}, 5, 1000},
		{Policy{100, 50}, 1, 50},
		{Policy{1, math.MaxInt64}, math.MaxInt, math.MaxInt64},
	} {
		least, most := c.ceiling, time.Duration(0)
		for range 1000 {
			d := c.policy.Delay(c.retry)
			least, most = min(least, d), max(most, d)
		}
		if least < 0 || least > c.ceiling/4 || most < c.ceiling/4*3 || most >= c.ceiling {
			t.Errorf("%v, retry %d: from %d to %d, want from 0 to below %d", c.policy, c.retry, least, most, c.ceiling)
		}
	}
	if d := (Policy{}).Delay(math.MaxInt); d != 0 {
		t.Errorf("the zero policy waits %v", d)
	}
}

func TestSleepEndsWithItsContext(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		began := time.Now()
		if !Sleep(ctx, time.Second) || Sleep(ctx, time.Hour) || time.Since(began) != time.Minute {
			t.Errorf("slept for %v", time.Since(began))
		}
	})
}
