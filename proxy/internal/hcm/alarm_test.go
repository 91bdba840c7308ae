package hcm

import (
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/hearth/hearth/internal/test/bubble"
)

// However a deadline is moved, a read must end when it would with the socket's own.
func TestDeadlineActsAsTheSocketsOwn(t *testing.T) {
	play := func(seed uint64, wrap func(net.Conn) func(time.Time) error) (took time.Duration) {
		bubble.Test(t, func(*testing.T) {
			near, far := net.Pipe()
			defer time.AfterFunc(time.Hour, func() { far.Close() }).Stop()
			set, random, start := wrap(near), rand.New(rand.NewPCG(seed, 0)), time.Now()
			move := func() {
				// Deadlines fall on half seconds and moves on whole ones, so that they never tie.
				at := time.Now().Add(time.Duration(random.IntN(12)-2)*time.Second + time.Second/2)
				if random.IntN(4) == 0 {
					at = time.Time{}
				}
				_ = set(at)
			}
			for range random.IntN(6) {
				time.Sleep(time.Duration(random.IntN(5)) * time.Second)
				move()
			}
			defer time.AfterFunc(2*time.Second, move).Stop()
			_, _ = near.Read(make([]byte, 1))
			took = time.Since(start)
		})
		return took
	}
	for seed := range uint64(300) {
		want := play(seed, func(c net.Conn) func(time.Time) error { return c.SetReadDeadline })
		got := play(seed, func(c net.Conn) func(time.Time) error {
			d := new(deadline)
			d.init(c.SetReadDeadline)
			return d.set
		})
		if got != want {
			t.Errorf("seed %d: the read ended after %v, want %v", seed, got, want)
		}
	}
}
