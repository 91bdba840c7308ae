package xds_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hearth/hearth/xds"
)

func TestBackOffGrowsUntilAResponse(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		p.SetDown(true)
		c := p.client(xds.Options{})
		w := watch(t, c, cds, rawOptions{Wildcard: true})
		pass(10 * time.Minute)
		if n := p.opened(); n < 25 || n > 75 { // 15 s on average
			t.Errorf("%d streams in ten minutes", n)
		}
		equal(t, "connected", c.Status().Connected, false)
		equal(t, "is a stream failure", errors.Is(w.errors()[0], xds.ErrStream), true)
		equal(t, "log lines", strings.Count(p.logged(), "\n"), 1)

		p.SetDown(false)
		pass(30 * time.Second)
		p.send(cds)
		s := c.Status()
		if !s.Connected || s.LastError != nil || !s.LastResponse.Equal(time.Now()) {
			t.Errorf("the status is %+v", s)
		}
		began := time.Now()
		p.restart()
		equal(t, "the back-off was reset", time.Since(began) <= 500*time.Millisecond, true)
	})
}

func TestNodeOnFirstMessageOnly(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		c := p.client(xds.Options{NodeOnFirstMessageOnly: true})
		watch(t, c, lds, rawOptions{Wildcard: true})
		watch(t, c, cds, rawOptions{Wildcard: true})
		for range 2 {
			equal(t, "requests", p.heard(), []request{{Type: lds, Node: true}, {Type: cds}})
			p.restart()
		}
	})
}

func TestMaxStreamAge(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		c := p.client(xds.Options{MaxStreamAge: 100 * time.Second})
		w := watch(t, c, cds, rawOptions{Wildcard: true})
		p.send(cds, "a=1")
		p.heard()
		pass(89 * time.Second)
		p.expect()
		pass(22 * time.Second)
		p.expect(request{Type: cds, Version: "v1", Held: versions{"a": "1"}})
		equal(t, "errors", len(w.errors()), 0)
		equal(t, "connected", c.Status().Connected, true)
	})
}

func TestFailoverAfterThePrimaryHasAnswered(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		second := newPlane(t, p.delta)
		c := p.client(xds.Options{Failover: second.conn})
		w := watch(t, c, cds, rawOptions{Wildcard: true})
		p.send(cds, "a=1")
		p.restart()
		equal(t, "streams to the failover", second.opened(), 0)

		p.SetDown(true)
		p.restart()
		pass(time.Minute)
		second.expect(request{Type: cds, Held: versions{"a": ""}})
		second.send(cds, "-a", "b=1")
		w.saw("first a=1", "-a b=1")
		equal(t, "on failover", c.Status().Failover, true)

		p.SetDown(false)
		second.Cut()
		pass(time.Second)
		p.expect(request{Type: cds, Held: versions{"b": ""}})
		equal(t, "on failover", c.Status().Failover, false)
	})
}

func TestRateLimit(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		c := p.client(xds.Options{RequestRate: 2, RequestBurst: 3})
		watch(t, c, cds, rawOptions{Wildcard: true})
		for i := range 6 {
			p.send(cds, fmt.Sprint("a=", i))
		}
		equal(t, "requests at once", len(p.heard()), 3)
		equal(t, "pending", c.Status().Pending, 4)
		pass(time.Second)
		equal(t, "requests in a second", len(p.heard()), 2)
		pass(time.Second)
		equal(t, "the last nonce", p.last().Nonce, "n6")
		equal(t, "delayed", c.Status().RateLimited, 4)
	})
}
