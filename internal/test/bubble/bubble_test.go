package bubble

import (
	"runtime"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// With synctest.Test in place of Test, this kills the race detector if two cores are free.
func TestTimersThatAreDueAtOnce(t *testing.T) {
	for range 50 {
		Test(t, func(t *testing.T) {
			start := time.Now()
			var wg sync.WaitGroup
			for range 4 {
				wg.Go(func() {
					for range 2000 {
						if at := <-time.After(0); !at.Equal(start) {
							t.Errorf("a timer of no length fired after %v", at.Sub(start))
						}
					}
				})
			}
			wg.Wait()
		})
	}
}

func TestProcessorsComeBackAfterTheLastBubble(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	inside := 3
	if race {
		inside = 1
	}
	want := func(when string, n int) {
		if got := runtime.GOMAXPROCS(0); got != n {
			t.Errorf("%s: %d processors, want %d", when, got, n)
		}
	}
	entered, release := make(chan struct{}), make(chan struct{})
	var first sync.WaitGroup
	first.Go(func() {
		t.Run("first", func(t *testing.T) {
			Test(t, func(*testing.T) {
				close(entered)
				<-release
			})
		})
	})
	<-entered
	t.Run("second", func(t *testing.T) { Test(t, func(*testing.T) { want("in two bubbles", inside) }) })
	want("while one is left", inside)
	close(release)
	first.Wait()
	want("afterwards", 3)
}
