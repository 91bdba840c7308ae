package lds_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/lds"
)

// These addresses exist only in memory.
const one, two, three = "127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"

var defaults lds.ManagerOptions

func TestOldServesUntilNewIsWarm(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.serve(simple("front", one, say("old")))
		r.ack(simple("front", two, routed("web")))
		time.Sleep(time.Minute) // a timeout does not displace what serves
		equal(r, "states", r.states(), "front:active+warming")
		equal(r, "answers", r.probe(one)+" "+r.probe(two), "old refused")

		r.push(resource.RouteType, routes("web", "new"))
		equal(r, "answers", r.probe(one)+" "+r.probe(two), "refused new")
	})
}

func TestGoingBackCancelsWarming(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.serve(simple("front", one, say("old")))
		r.ack(simple("front", two, routed("web")))
		r.ack(simple("front", one, say("old")), simple("side", three, say("side")))
		equal(r, "states", r.states(), "front:active side:active")
		equal(r, "sockets", len(r.network.sockets), 2)
	})
}

func TestInPlaceUpdateDrainsOnlyChangedChains(t *testing.T) {
	version := func(second string) types.Resource {
		return listener("front", one, `additional_addresses: [{address: %s}, {address: %s}], default_filter_chain: {%s},
			filter_chains: [{filter_chain_match: {destination_port: 1}, %s}, {filter_chain_match: {destination_port: 2}, %s}]`,
			socketAddress(two), socketAddress(three), say("default"), routed("web"), say(second))
	}
	inMemory(t, defaults, func(r *rig) {
		r.publish(resource.RouteType, routes("web", "first"))
		r.serve(version("old"))
		kept, changed, fallback := r.open(one), r.open(two), r.open(three)
		equal(r, "answers", kept.ask("")+" "+changed.ask("")+" "+fallback.ask(""), "first old default")

		r.ack(version("new"))
		r.stat("listener_manager.listener_in_place_updated", 1)
		r.stat("listener_manager.total_filter_chains_draining", 1)
		equal(r, "states", r.states(), "front:active")
		equal(r, "filters built", r.built.Load(), 3)
		equal(r, "answers", changed.ask("")+" "+r.probe(two), "old new")
		equal(r, "draining", kept.ask("draining?")+" "+changed.ask("draining?"), "false true")

		time.Sleep(drainTime + time.Second)
		r.push(resource.RouteType, routes("web", "second"))
		equal(r, "answers", kept.ask("")+" "+changed.ask("")+" "+fallback.ask(""), "second closed default")
		equal(r, "filters closed", r.closed.Load(), 1)
		equal(r, "binds", r.network.binds, 3)
		r.stat("listener_manager.total_filter_chains_draining", 0)
		r.stat("http.test.rds.web.config_reload", 2)
	})
}

func TestOtherUpdateDrainsTheListener(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.serve(simple("front", one, say("a")))
		c := r.open(one)
		equal(r, "draining", c.ask("draining?"), "false")
		r.ack(simple("front", one, say("a")), simple("side", two, say("b")))
		equal(r, "draining", c.ask("draining?"), "false")

		r.ack(listener("front", one, "traffic_direction: INBOUND, filter_chains: [{%s}]", say("a")))
		equal(r, "draining", c.ask("draining?"), "true")
		equal(r, "states", r.states(), "front:active+draining")
		equal(r, "binds", r.network.binds, 2)
		r.stat("listener.127.0.0.1_1.downstream_cx_active", 1)
		c.Close()
		r.stat("listener_manager.total_listeners_draining", 0)
		r.stat("listener.127.0.0.1_1.downstream_cx_total", 1)
	})
}

func TestRemovalClosesThePortAndDrains(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.serve(simple("front", one, say("a")))
		c := r.open(one)
		c.ask("")
		r.ack()
		time.Sleep(drainTime - time.Second)
		equal(r, "answers", c.ask("")+" "+r.probe(one), "a refused")
		equal(r, "states", r.states(), "front:draining")
		r.matches(r.statsPage(), `listener.127.0.0.1_1.downstream_cx_active: 1`)
		time.Sleep(2 * time.Second)
		equal(r, "answer", c.ask(""), "closed")
		equal(r, "states", r.states(), "")
		equal(r, "statistics outlive the connections", strings.Contains(r.statsPage(), "downstream_cx"), false)
	})
}

func TestConnectionsWaitThroughAHandOver(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.serve(simple("old", one, say("old")))
		r.ack(simple("new", one, routed("web")))
		first, second := r.open(one), r.open(one)
		time.Sleep(time.Second)
		r.push(resource.RouteType, routes("web", "new"))
		equal(r, "answers", first.ask("")+" "+second.ask(""), "new new")
		equal(r, "binds", r.network.binds, 1)
	})
}

func TestInspectedConnectionsOutliveUpdates(t *testing.T) {
	version := func(text string) types.Resource {
		return listener("front", one, "listener_filters: [%s], listener_filters_timeout: 0s, filter_chains: [{%s}]", filter("tls_inspector"), say(text))
	}
	inMemory(t, defaults, func(r *rig) {
		r.serve(version("a"))
		early, late, silent := r.open(one), r.open(one), r.open(one)
		r.stat("listener.127.0.0.1_1.downstream_pre_cx_active", 3)
		r.ack(version("b"))
		time.Sleep(2 * drainTime)
		equal(r, "after an update in place", early.ask(""), "b")
		r.ack()
		equal(r, "after removal", late.ask("")+" "+late.ask("draining?"), "b true")
		time.Sleep(2 * drainTime)
		equal(r, "after the drain time", silent.ask(""), "closed")
	})
}

func TestFailureToListenKeepsTheOldVersion(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.network.deaf = two
		r.serve(simple("front", one, say("old")))
		r.nack("front.*cannot listen on 127.0.0.1:2", simple("front", two, say("new")))
		equal(r, "states", r.states(), "front:active+error")
		equal(r, "answer", r.probe(one), "old")
		r.stat("listener_manager.listener_create_failure", 1)
	})
}

func TestFailureToListenAtStart(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.network.deaf = one
		r.must(r.begin())
		r.nack("front.*cannot listen", simple("front", one, say("a")), simple("side", two, say("b")))
		r.must(<-r.ready)
		equal(r, "states", r.states(), "front:error side:active")
	})
	inMemory(t, defaults, func(r *rig) {
		r.network.deaf = one
		r.must(r.begin(simple("front", one, say("a"))))
		r.ack()
		r.matches(fmt.Sprint(<-r.ready), "front.*cannot listen")
	})
}

func TestAnAddressHasOneName(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		front := simple("front", one, say("a"))
		r.serve(front)
		r.nack(`copy.*127.0.0.1:1 is the address of listener "front"`, front, simple("copy", one, say("b")))
		r.nack("copy", front, listener("copy", one, "bind_to_port: false, filter_chains: [{%s}]", say("b")))
		equal(r, "answer", r.probe(one), "a")
	})
	inMemory(t, defaults, func(r *rig) {
		r.matches(fmt.Sprint(r.begin(simple("front", one, say("a")), simple("copy", one, say("b")))), `address: .*"front"`)
		equal(r, "binds", r.network.binds, 0)
	})
}

func TestBadListenerKeepsItsLastGoodVersion(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.serve(simple("front", one, say("good")))
		chain := "filter_chains: [{" + say("bad") + "}]"
		for want, fields := range map[string]string{
			"filter_chains: a listener needs":                 "stat_prefix: empty",
			`filter_chains\[1\].filter_chain_match: overlaps`: fmt.Sprintf("filter_chains: [{%s}, {%[1]s}]", say("bad")),
			"listener_filters_timeout: .*negative":            "listener_filters_timeout: -1s, " + chain,
			`additional_addresses\[0\].address: .*twice`:      "additional_addresses: [{address: " + socketAddress(one) + "}], " + chain,
			`"web.test" is not an IP address`:                 "additional_addresses: [{address: " + socketAddress("web.test:1") + "}], " + chain,
		} {
			r.nack("front.*"+want, listener("front", one, "%s", fields))
			equal(r, "answer", r.probe(one), "good")
		}
	})
}

func TestRouteTables(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.serve(simple("front", one, routed("web"))) // once the fetch has timed out
		c := r.open(one)
		equal(r, "answer", c.ask(""), "no routes")
		equal(r, "NACK", r.push(resource.RouteType, routes("web", "good")), "")
		r.matches(r.push(resource.RouteType, routes("web", "error")), "web.*cannot compile")
		equal(r, "after an error", c.ask(""), "good")
		r.matches(r.push(resource.RouteType, routes("web", "panic")), "web.*panic: as asked")
		equal(r, "after a panic", c.ask(""), "no routes")
		r.matches(r.notices(), "the whole table is closed: .*panic: as asked")
		equal(r, "NACK", r.push(resource.RouteType, routes("web", "good")), "")
		equal(r, "after a good update", c.ask("")+r.notices(), "good")
		r.stat("http.test.rds.web.update_rejected", 2)

		r.ack(simple("front", one, routed("web")), simple("side", two, routed("web")))
		synctest.Wait()
		equal(r, "a new user of the held table", r.probe(two), "good")
		equal(r, "tables", len(r.routeNames()), 1)
		r.ack()
		equal(r, "tables while a connection drains", len(r.routeNames()), 1)
		c.Close()
		synctest.Wait()
		equal(r, "tables", len(r.routeNames()), 0)
	})
}

func directions() []types.Resource {
	return []types.Resource{
		listener("in", one, "traffic_direction: INBOUND, filter_chains: [{%s}]", say("in")),
		listener("out", two, "drain_type: MODIFY_ONLY, filter_chains: [{%s}]", say("out")),
	}
}

func TestFailingHealthCheckSignalsUntilUndone(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.serve(directions()...)
		in, out := r.open(one), r.open(two)
		r.do(func() { r.SetHealthy(false) })
		time.Sleep(2 * drainTime)
		equal(r, "draining", in.ask("draining?")+" "+out.ask("draining?")+" "+r.open(one).ask("draining?"), "true false true")
		r.do(func() { r.SetHealthy(true) })
		equal(r, "draining", r.open(one).ask("draining?"), "false")
	})
}

func TestDrain(t *testing.T) {
	for opts, want := range map[lds.DrainOptions][3]string{ // the signals, the ports at once, and the ports later
		{}:                                  {"true true", "refused refused", "refused refused"},
		{InboundOnly: true}:                 {"true false", "refused out", "refused out"},
		{Graceful: true}:                    {"true true", "in out", "refused refused"},
		{Graceful: true, InboundOnly: true}: {"true false", "in out", "refused out"},
		{SkipExit: true}:                    {"true true", "in out", "in out"},
		{Graceful: true, SkipExit: true}:    {"true true", "in out", "in out"},
	} {
		inMemory(t, defaults, func(r *rig) {
			r.serve(directions()...)
			in, out := r.open(one), r.open(two)
			synctest.Wait()
			r.do(func() { r.Drain(opts) })
			now := r.probe(one) + " " + r.probe(two)
			time.Sleep(2 * drainTime)
			equal(r, fmt.Sprintf("%+v", opts), [3]string{in.ask("draining?") + " " + out.ask("draining?"), now, r.probe(one) + " " + r.probe(two)}, want)

			r.ack(listener("later", three, "traffic_direction: INBOUND, filter_chains: [{%s}]", say("in")))
			equal(r, "a listener added later is refused", r.probe(three) == "refused", !opts.SkipExit)
		})
	}
}

func TestShutdown(t *testing.T) {
	for _, stay := range []time.Duration{time.Minute, 2 * drainTime} {
		inMemory(t, defaults, func(r *rig) {
			r.serve(simple("front", one, say("a")))
			c := r.open(one)
			equal(r, "stopping before", c.ask("stopping?"), "false")
			start := time.Now()
			ctx, cancel := context.WithTimeout(r.Context(), time.Second)
			defer cancel()
			equal(r, "timed out", errors.Is(r.Shutdown(ctx), context.DeadlineExceeded), true)
			equal(r, "answers", r.probe(one)+" "+c.ask("draining?")+" "+c.ask("stopping?"), "refused true true")

			start = start.Add(time.Second)
			defer time.AfterFunc(stay, func() { c.Close() }).Stop()
			r.must(r.Shutdown(r.Context()))
			equal(r, "time taken", time.Since(start), min(stay, drainTime-time.Second)) // the first call began the drain time
		})
	}
}

func TestAddressPassesOnWhenItsListenerMoves(t *testing.T) {
	moved, heir := simple("front", two, routed("web")), simple("heir", one, say("heir"))
	inMemory(t, defaults, func(r *rig) {
		r.serve(simple("front", one, say("old")))
		r.ack(moved)
		r.ack(moved, heir)
		equal(r, "states", r.states(), "front:active+warming heir:warming")
		r.do(func() { r.matches(fmt.Sprint(r.env.Progress().Pending), "heir.*127.0.0.1:1.*front") })
		equal(r, "answer", r.probe(one), "old")
		r.push(resource.RouteType, routes("web", "new"))
		equal(r, "answers", r.probe(one)+" "+r.probe(two), "heir new")
		equal(r, "binds", r.network.binds, 2)
	})
	inMemory(t, defaults, func(r *rig) { // the move is called off
		front := simple("front", one, say("old"))
		r.serve(front)
		r.ack(moved)
		r.ack(moved, heir)
		r.push(resource.ListenerType, front, heir)
		time.Sleep(time.Minute)
		equal(r, "states", r.states(), "front:active heir:error")
		equal(r, "answer", r.probe(one), "old")
	})
}

func TestDrainingConnectionFollowsItsRouteTable(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.publish(resource.RouteType, routes("web", "first"))
		r.serve(simple("front", one, routed("web")))
		c := r.connected(one)
		r.ack(simple("front", one, say("new")))
		r.push(resource.RouteType, routes("web", "second"))
		equal(r, "answer", r.answer(c), "second")
		equal(r, "NACK of a table that only it cannot use", r.push(resource.RouteType, routes("web", "error")), "")
		equal(r, "answer", r.answer(c), "second")
		c.Close()
		synctest.Wait()
		equal(r, "tables", len(r.routeNames()), 0)
	})
}

func TestChainsShareACompiledTable(t *testing.T) {
	var compiled atomic.Int64
	sharing := func(fc *lds.FilterContext, _ *anypb.Any) (lds.Filter, error) {
		from := lds.RouteSource{Name: "web", Source: parse(new(corev3.ConfigSource), "{ads: {}}"), Share: "all"}
		table := lds.WatchRoutes(fc, from, func(lds.Report, *routev3.RouteConfiguration) (int64, error) { return compiled.Add(1), nil })
		return answering(fc, func() string { return fmt.Sprint(table.Load()) }), nil
	}
	inMemory(t, withCustom(sharing), func(r *rig) {
		chain := "filters: [" + custom + "]"
		r.publish(resource.RouteType, routes("web", "a"))
		r.serve(twoPorts(chain, chain))
		r.ack(twoPorts(chain, chain), simple("late", three, chain))
		r.stat("listener_manager.total_listeners_active", 2)
		equal(r, "answers", r.probe(one)+r.probe(two)+r.probe(three), "1 true1 true1 true")
		r.push(resource.RouteType, routes("web", "b"))
		equal(r, "answers", r.probe(one)+r.probe(two)+r.probe(three), "2 true2 true2 true")
	})
}

func TestDrainTimeIsSpentOnce(t *testing.T) {
	for before, want := range map[time.Duration]time.Duration{time.Minute: drainTime - time.Minute, 2 * drainTime: time.Second} {
		inMemory(t, defaults, func(r *rig) {
			r.serve(simple("front", one, say("a")))
			r.connected(one)
			r.do(func() { r.SetHealthy(false) })
			time.Sleep(before)
			start := time.Now()
			r.must(r.Shutdown(r.Context()))
			equal(r, "time taken", time.Since(start), want)
		})
	}
}
