package pool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/internal/test/bubble"
)

func all(t *testing.T, results <-chan error, want error) {
	t.Helper()
	for range cap(results) {
		if err := <-results; !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func inBubbles(t *testing.T, f func(t *testing.T, version string)) {
	bothVersions(t, func(t *testing.T, version string) { bubble.Test(t, func(t *testing.T) { f(t, version) }) })
}

func TestLimitsSpanTheCluster(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		gate := make(chan struct{})
		a, _ := inMemory(t, overHTTP1, echo(gate))
		b, _ := inMemory(t, overHTTP1, echo(gate))
		limits := a.cfg.Limits
		b.cfg.Limits = limits
		limits.MaxConnections.Store(2)
		limits.MaxPending.Store(2)
		first := hold(t.Context(), a, 2)
		synctest.Wait()
		second := hold(t.Context(), b, 2) // b may open one connection beyond the limit
		synctest.Wait()
		third := hold(t.Context(), a, 1)
		synctest.Wait()
		counts(t, a, map[Stat]int64{CxActive: 2, RqPendingActive: 1, CxOverflow: 1})
		counts(t, b, map[Stat]int64{CxActive: 1, RqPendingActive: 1})
		all(t, hold(t.Context(), b, 1), ErrOverflow)
		close(gate)
		for _, results := range []<-chan error{first, second, third} {
			all(t, results, nil)
		}
		counts(t, b, map[Stat]int64{CxTotal: 1, RqPendingOverflow: 1, RqPendingTotal: 2})
		a.Close()
		b.Close()
		if limits.Connections.Load() != 0 || limits.Pending.Load() != 0 {
			t.Errorf("%d connections and %d waiters are left", limits.Connections.Load(), limits.Pending.Load())
		}
	})
}

func TestHostLimitAndCancelledWaiter(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		gate := make(chan struct{})
		p, _ := inMemory(t, overHTTP1, echo(gate))
		p.cfg.Limits.MaxHostConnections.Store(1)
		held := hold(t.Context(), p, 1)
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := <-hold(ctx, p, 1); !errors.Is(err, ErrWaiting) || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		close(gate)
		all(t, held, nil)
		counts(t, p, map[Stat]int64{CxTotal: 1, RqCancelled: 1, RqPendingActive: 0})
	})
}

func TestStreamsPerConnection(t *testing.T) {
	for name, c := range map[string]struct {
		cluster       string
		server, conns int
	}{
		"no limit":     {overHTTP2, 0, 1},
		"our limit":    {"http2_protocol_options {max_concurrent_streams {value: 4}}", 0, 3},
		"their limit":  {overHTTP2, 2, 5},
		"max requests": {overHTTP2 + "max_requests_per_connection {value: 5}", 0, 2},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				gate := make(chan struct{})
				s := echo(gate)
				s.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: c.server}
				p, _ := inMemory(t, c.cluster, s)
				held := hold(t.Context(), p, 10)
				synctest.Wait()
				counts(t, p, map[Stat]int64{CxHTTP2Total: int64(c.conns), RqPendingActive: 0})
				close(gate)
				all(t, held, nil)
			})
		})
	}
}

func TestIdleTimeout(t *testing.T) {
	inBubbles(t, func(t *testing.T, version string) {
		p, _ := inMemory(t, version+"common_http_protocol_options {idle_timeout {seconds: 10}}", echo(nil))
		for range 3 {
			get(t, p)
			time.Sleep(9 * time.Second)
		}
		counts(t, p, map[Stat]int64{CxTotal: 1, CxActive: 1})
		time.Sleep(time.Second)
		synctest.Wait()
		counts(t, p, map[Stat]int64{CxActive: 0, CxIdleTimeout: 1, CxDestroyLocal: 1})
		if n := len(p.cfg.Group.pools); n != 0 {
			t.Errorf("the group still knows %d pools", n)
		}
		get(t, p)
	})
}

func TestMaxRequestsAndDuration(t *testing.T) {
	inBubbles(t, func(t *testing.T, version string) {
		gate := make(chan struct{})
		p, _ := inMemory(t, version+"common_http_protocol_options {max_requests_per_connection {value: 2} max_connection_duration {seconds: 5}}", echo(gate))
		for range 4 {
			get(t, p)
		}
		counts(t, p, map[Stat]int64{CxTotal: 2, CxMaxRequests: 2, CxActive: 0})
		held := hold(t.Context(), p, 1)
		time.Sleep(6 * time.Second)
		counts(t, p, map[Stat]int64{CxMaxDurationReached: 1, CxActive: 1})
		close(gate)
		all(t, held, nil)
		counts(t, p, map[Stat]int64{CxActive: 0})
	})
}

func TestMaxStreamDuration(t *testing.T) {
	inBubbles(t, func(t *testing.T, version string) {
		p, _ := inMemory(t, version+"common_http_protocol_options {max_stream_duration {seconds: 5}}", echo(nil))
		all(t, hold(t.Context(), p, 1), ErrStreamTimeout)
		counts(t, p, map[Stat]int64{RqMaxDurationReached: 1, RqRxReset: 0})
		get(t, p)
	})
}

func TestEndingConnections(t *testing.T) {
	for name, c := range map[string]struct {
		end        func(*Pool)
		held, late error
		open       int64
	}{
		"Drain":   {(*Pool).Drain, nil, nil, 0},
		"Recycle": {(*Pool).Recycle, nil, nil, 1},
		"Reset":   {(*Pool).Reset, ErrReset, nil, 1},
		"Close":   {(*Pool).Close, ErrClosed, ErrClosed, 0},
		"Group":   {func(p *Pool) { p.cfg.Group.Close() }, ErrClosed, ErrClosed, 0},
	} {
		t.Run(name, func(t *testing.T) {
			inBubbles(t, func(t *testing.T, version string) {
				gate := make(chan struct{})
				p, _ := inMemory(t, version, echo(gate))
				held := hold(t.Context(), p, 2)
				synctest.Wait()
				get(t, p)
				c.end(p)
				synctest.Wait()
				close(gate)
				all(t, held, c.held)
				counts(t, p, map[Stat]int64{CxActive: 0})
				all(t, hold(t.Context(), p, 1), c.late)
				counts(t, p, map[Stat]int64{CxActive: c.open})
			})
		})
	}
}

func TestClosedGroupAdmitsNoPool(t *testing.T) {
	p := newPool(t, overHTTP1, nil)
	p.cfg.Group.Close()
	all(t, hold(t.Context(), p, 1), ErrClosed)
}

func TestConnectFailureFailsTheWaiters(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p := newPool(t, overHTTP2, func(context.Context, tlsconf.Peer) (net.Conn, error) {
			time.Sleep(time.Second)
			return nil, os.ErrDeadlineExceeded
		})
		all(t, hold(t.Context(), p, 3), ErrConnect)
		counts(t, p, map[Stat]int64{CxTotal: 1, CxConnectFail: 1, CxConnectTimeout: 1, RqPendingFailureEject: 3})
	})
}

func TestSilentHTTP2Server(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p := newPool(t, overHTTP2, func(context.Context, tlsconf.Peer) (net.Conn, error) {
			near, far := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, far) }()
			return near, nil
		})
		all(t, hold(t.Context(), p, 1), ErrConnect)
		counts(t, p, map[Stat]int64{CxConnectTimeout: 1})
	})
}

// deaf drops what it reads after a time.
type deaf struct {
	net.Conn
	from time.Time
}

func (d deaf) Read(b []byte) (int, error) {
	for {
		if n, err := d.Conn.Read(b); err != nil || time.Now().Before(d.from) {
			return n, err
		}
	}
}

func TestKeepaliveEndsADeadConnection(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, m := inMemory(t, "http2_protocol_options {connection_keepalive {interval {seconds: 10} interval_jitter {} timeout {seconds: 2}}}", echo(nil))
		start := time.Now()
		p.cfg.Dial = func(ctx context.Context, peer tlsconf.Peer) (net.Conn, error) {
			conn, err := m.dial(ctx, peer)
			return deaf{conn, start.Add(15 * time.Second)}, err
		}
		all(t, hold(t.Context(), p, 1), ErrReset)
		if took := time.Since(start); took != 22*time.Second {
			t.Errorf("noticed after %v", took)
		}
	})
}

func TestDownstreamsDoNotShareOrPileUpConnections(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, _ := inMemory(t, overHTTP1, echo(nil))
		p.cfg.Limits.MaxConnections.Store(3)
		for i := range uint16(20) {
			from := Downstream{Source: netip.AddrPortFrom(netip.IPv6Loopback(), i/2)}
			resp, err := p.RoundTrip(request(t.Context(), "HEAD", "/", nil), from)
			if err != nil {
				t.Fatal(err)
			}
			resp.Body.Close()
		}
		counts(t, p, map[Stat]int64{CxTotal: 10, CxActive: 3})
	})
}

// No request fails or gets another's answer, whatever the pool is told meanwhile.
func TestUnderChurn(t *testing.T) {
	bothVersions(t, func(t *testing.T, version string) {
		s := echo(nil)
		s.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 50}
		p := onLoopback(t, version+"max_requests_per_connection {value: 40}", s)
		p.cfg.Limits.MaxConnections.Store(3)
		var clients sync.WaitGroup
		for client := range uint64(12) {
			clients.Go(func() {
				random := rand.New(rand.NewPCG(1, client))
				for i := range 150 {
					want := fmt.Sprint(client, "-", i)
					switch random.IntN(20) {
					case 0:
						p.Recycle()
					case 1:
						ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(500))*time.Microsecond)
						if err := <-hold(ctx, p, 1); !errors.Is(err, context.DeadlineExceeded) {
							t.Errorf("a request that timed out got %v", err)
						}
						cancel()
					}
					if got, err := fetch(p, request(t.Context(), "POST", "/", stream(want))); got != want || err != nil {
						t.Errorf("got %q and %v, want %q", got, err, want)
					}
				}
			})
		}
		clients.Wait()
	})
}

func TestPreconnectKeepsSlotsInReserve(t *testing.T) {
	for name, c := range map[string]struct {
		version     string
		ratio       float64
		limit       uint32
		connections int64
	}{
		"off":               {overHTTP1, 1, 99, 10},
		"a tenth more":      {overHTTP1, 1.1, 99, 11},
		"twice":             {overHTTP1, 2, 99, 20},
		"within the limit":  {overHTTP1, 2, 12, 12},
		"streams are slots": {overHTTP2, 2, 99, 1},
		"few streams":       {"http2_protocol_options {max_concurrent_streams {value: 4}}", 2, 99, 5},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				gate := make(chan struct{})
				p, _ := inMemory(t, c.version, echo(gate))
				p.cfg.Preconnect = func() float64 { return c.ratio }
				p.cfg.Limits.MaxConnections.Store(c.limit)
				results := hold(t.Context(), p, 10)
				synctest.Wait()
				counts(t, p, map[Stat]int64{CxTotal: c.connections, CxOverflow: 0})
				close(gate)
				for range 10 {
					if err := <-results; err != nil {
						t.Error(err)
					}
				}
			})
		})
	}
}

func TestOverflowDoesNotWaitForThePoolsLock(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, _ := inMemory(t, overHTTP1, echo(nil))
		get(t, p)
		p.Recycle()
		p.cfg.Limits.MaxPending.Store(0)
		p.mu.Lock()
		defer p.mu.Unlock()
		if _, err := fetch(p, request(t.Context(), "GET", "/", nil)); !errors.Is(err, ErrOverflow) {
			t.Errorf("got %v", err)
		}
	})
}
