package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/test/bubble"
	listeners "github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/upstream"
)

// run is one history.
type run struct {
	*world
	srv      *server.Server
	clusters map[string]*upstream.Cluster
	began    time.Time
	model    *model
	rushing  bool
	current  step

	hosts         map[*host]*upstream.Host
	clients       map[client]net.Conn
	upstreams     map[string]upstreamConn // by cluster
	partlyApplied map[string]bool         // by type: its last response had a bad resource
	want, got     []fact
}

// violation is the panic with which a check ends a history.
type violation struct{ error }

func (r *run) fail(format string, args ...any) {
	panic(violation{fmt.Errorf("at %v, after %q: %s", time.Since(r.began), r.current, fmt.Sprintf(format, args...))})
}

// exact says whether the history so far has only one right outcome. If not, only its end is checked.
func (r *run) exact() bool { return !r.rushing && !r.model.racy }

// play runs a script, and then brings it to an orderly end. It returns the situations that came up.
func play(t *testing.T, s script) (seen map[string]bool, err error) {
	defer func() {
		if v := recover(); v != nil { // synctest panics if a goroutine outlives the bubble
			err = errors.Join(err, fmt.Errorf("a goroutine is left: %v", v))
		}
	}()
	bubble.Test(t, func(*testing.T) {
		defer func() {
			if v := recover(); v != nil {
				broken, ok := v.(violation)
				if !ok {
					panic(fmt.Sprintf("%v\n%v", v, s))
				}
				err = broken.error
			}
		}()
		r, stop := start(s.setup())
		defer stop()
		seen = r.model.seen
		r.compare()
		for _, next := range s {
			r.do(next)
		}
		r.converge()
		r.model.note("exact to the end", r.exact())
		r.empty()
	})
	return seen, err
}

func start(b setup) (r *run, stop func()) {
	w := new(world)
	w.init(b.delta, encode)
	r = &run{
		world: w, began: time.Now(), model: newModel(b), current: step{op: "start"},
		clusters: map[string]*upstream.Cluster{}, hosts: map[*host]*upstream.Host{}, partlyApplied: map[string]bool{},
		clients: map[client]net.Conn{}, upstreams: map[string]upstreamConn{},
	}
	w.lastReminder.Store(r.began.UnixNano())
	stopPlane := w.Serve(must(w.network.Listen(planeAddress)),
		grpc.ReadBufferSize(0), grpc.WriteBufferSize(4096), grpc.StaticStreamWindowSize(1<<20), grpc.StaticConnWindowSize(1<<20))
	r.srv = must(server.New(&server.Bootstrap{Config: b.bootstrap(cluster, listener)}, server.Options{
		Logger: slog.New(journal{w}), Filters: map[string]listeners.Factory{probeType: probe}, StartTimeout: b.cap,
		Dial: w.dial, Resolve: w.resolve, Bind: w.bind, DrainTime: 24 * time.Hour,
	}))
	for _, name := range clusterNames {
		r.clusters[name] = r.srv.Cluster(name)
	}
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = r.srv.Start(ctx) // it says that the context has ended, and start-up goes on
	synctest.Wait()
	return r, func() { r.srv.Close(); stopPlane() }
}

func (r *run) do(s step) {
	r.current = s
	switch s.op {
	case "put", "delete":
		if r.edit(s); s.typ == dns {
			r.model.editDNS(s)
			r.check()
		}
	case "send", "repeat", "reword":
		r.send(s)
	case "cut":
		r.Cut()
		if !r.rushing {
			const reconnect = 2 * time.Millisecond
			if quiet := r.pass(reconnect); quiet && r.exact() {
				r.compareClaims()
			}
			r.compare()
			r.pass(tick - reconnect)
		}
	case "sleep":
		r.pass(s.span)
		r.compare()
	case "dump":
		if r.exact() {
			r.compareDump()
		}
	case "rush":
		r.model.note("responses in a rush", true)
		r.rushing = true
		r.hangUp()
	}
}

func (r *run) check() {
	if !r.rushing {
		synctest.Wait()
		r.compare()
	}
}

func (r *run) send(s step) {
	sent := r.respond(s)
	if sent == nil || r.rushing {
		return
	}
	synctest.Wait()
	r.partlyApplied[s.typ] = false
	for _, value := range sent.resources {
		r.partlyApplied[s.typ] = r.partlyApplied[s.typ] || value.refused()
	}
	if t := r.topics()[s.typ]; t != nil && len(t.sent) == 1 && len(t.First.Held) > 0 {
		r.model.note("removal while disconnected", s.op == "send" && len(sent.removed) > 0)
	}
	r.model.receive(sent)
	r.compare()
	if r.exact() {
		r.compareAnswers()
	}
	if quiet := r.pass(tick); quiet && r.exact() {
		r.compareSubscriptions(func(k key) bool { return r.model.held[k] != nil }, r.model.phase)
	}
}

// pass lets time go by, and compares just before and just after each event that the model foresees. It reports whether
// there was none.
func (r *run) pass(span time.Duration) (quiet bool) {
	sleepUntil := func(at instant) {
		time.Sleep(at - time.Since(r.began))
		synctest.Wait()
	}
	end := time.Since(r.began) + span
	for quiet = true; r.exact() && r.model.nextEvent() <= end; quiet = false {
		next := r.model.nextEvent()
		sleepUntil(next - 1)
		r.compare()
		sleepUntil(next)
		r.model.runTo(next)
		r.compare()
	}
	sleepUntil(end)
	r.model.now = end
	return quiet
}

// converge mends what the control plane has, lets it speak freely, and requires the server to end up with exactly that.
// This check does not use the model.
func (r *run) converge() {
	for _, s := range r.mending() {
		r.do(s)
	}
	var lines []string
	for round := range 12 {
		for _, typ := range xdsTypes {
			r.do(step{op: "send", key: key{typ: typ}})
		}
		r.pass(tick + time.Duration(round*round)*time.Second/2)
		if lines = r.distance(); lines == nil {
			return
		}
	}
	r.fail("the server does not converge on what the control plane has\n\t%s", strings.Join(lines, "\n\t"))
}

func (r *run) configured() map[key]spec {
	all := maps.Clone(r.truth)
	maps.Copy(all, r.model.static)
	return all
}

func (r *run) distance() []string {
	want := []fact{{what: inPhase, text: initmgr.Ready.String()}, {what: isReady, text: "1 time, true"}}
	for k, s := range r.configured() {
		switch k.typ {
		case cds:
			want = append(want, fact{about: k, what: serves, text: label(s)})
			for _, id := range r.hostsIn(s) {
				want = append(want, fact{about: k, what: hasHosts, text: hostText(id, !s.checked || passes(id))})
			}
		case lds:
			want = append(want, fact{about: key{"port", s.port}, what: answers, text: greeting(label(s), r.latest(rds, s.rds), r.latest(sds, s.sds))})
		}
	}
	var got []fact
	r.observe(func(f fact) {
		if f.what != counted {
			got = append(got, f)
		}
	})
	return difference(want, got)
}

// empty removes every cluster and listener, and then closes the server. Nothing may be left of either.
func (r *run) empty() {
	for _, s := range emptying() {
		r.do(s)
	}
	r.converge()
	lookups, reminder := r.lookups.Load(), r.lastReminder.Load()
	r.do(step{op: "sleep", span: lookupLimit + time.Second})
	if r.lastReminder.Load() != reminder || r.checksRunning.Load() > 0 || r.lookups.Load() != lookups && r.model.static[staticCluster].dns == "" {
		r.fail("a timer is left: the log, DNS or a health check goes on with nothing to do")
	}
	r.compareSubscriptions(func(k key) bool {
		return r.model.static[staticCluster].uses(k) || r.model.static[staticListener].uses(k)
	}, initmgr.Ready)

	r.current = step{op: "close"}
	r.srv.Close()
	synctest.Wait()
	for port := range r.sockets.Range {
		r.fail("port %v is still bound", port)
	}
	if r.topics() != nil {
		r.fail("the stream is still open")
	}
}
