package loop

import (
	"context"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/hearth/hearth/internal/test/bubble"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestStagesRunInTheirOrderWhateverTheOrderOfTheCalls(t *testing.T) {
	l := New()
	defer l.Close()
	var got []string
	note := func(text string) func() { return func() { got = append(got, text) } }
	l.Do(func() {
		l.At(Subscribe, note("subscribe"))
		l.At(Retire, func() { l.At(Settle, note("handed back")) })
		l.At(Retire, note("retire"))
		l.At(Settle, note("settle"))
		got = append(got, "event")
	})
	if diff := cmp.Diff([]string{"event", "settle", "handed back", "retire", "subscribe"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestStopWinsOverAQueuedTimer(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		l := New()
		defer l.Close()
		l.Do(func() {
			timer := l.AfterFunc(time.Second, func() { t.Error("a stopped timer ran") })
			time.Sleep(2 * time.Second) // fake time: the timer fires and queues behind this event
			timer.Stop()
		})
	})
}

func TestCloseWaitsForHelpersAndRefusesWork(t *testing.T) {
	l, ended := New(), false
	l.Go(func(ctx context.Context) { <-ctx.Done(); ended = true })
	l.Close()
	if !ended {
		t.Error("Close returned before its helper")
	}
	if l.Post(func() {}) || l.Do(func() {}) || l.Go(func(context.Context) {}) {
		t.Error("a closed loop took work")
	}
	l.Close()
}
