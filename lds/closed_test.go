package lds_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/lds"
)

// lacking puts a filter that nobody implements at the head of a chain.
func lacking(chain string) string { return before("{name: rbac}", chain) }

// twoPorts has a chain for the port of address one, and a default chain that gets those of address two.
func twoPorts(first, second string) types.Resource {
	if first != "" {
		first = "{name: first, filter_chain_match: {destination_port: 1}, " + first + "}"
	}
	return listener("front", one, "additional_addresses: [{address: %s}], filter_chains: [%s], default_filter_chain: {%s}",
		socketAddress(two), first, second)
}

func (r *rig) notices() string {
	var lines []string
	r.do(func() {
		for _, n := range r.env.Notices() {
			lines = append(lines, n.String())
		}
	})
	return strings.Join(lines, "\n")
}

// connected opens a connection and waits until a filter has it.
func (r *rig) connected(address string) client {
	r.Helper()
	c := r.open(address)
	r.matches(c.ask("draining?"), "true|false")
	return c
}

func (r *rig) redirected(original string) client {
	r.Helper()
	conn, err := r.network.dial(one, original)
	r.must(err)
	r.Cleanup(func() { conn.Close() })
	return newClient(conn)
}

func (r *rig) answer(clients ...client) string {
	synctest.Wait()
	var answers []string
	for _, c := range clients {
		answers = append(answers, c.ask(""))
	}
	return strings.Join(answers, " ")
}

func (r *rig) routeNames() (names []string) {
	r.do(func() {
		for _, table := range r.RoutesDump().GetDynamicRouteConfigs() {
			m, err := table.GetRouteConfig().UnmarshalNew()
			r.must(err)
			names = append(names, m.(interface{ GetName() string }).GetName())
		}
	})
	return names
}

func TestLackClosesOnlyItsChain(t *testing.T) {
	for name, first := range map[string]string{"a chain of its own": say("private"), "the default chain": ""} {
		inMemory(t, defaults, func(r *rig) {
			r.serve(twoPorts(first, say("old")))
			private, public := r.connected(one), r.connected(two)

			r.nack(`front.*filter_chains\[0\].filters\[0\]: unsupported: rbac`, twoPorts(lacking(say("private")), say("old")))
			equal(r, "kept connections that had "+name, r.answer(private, public), "closed old")
			equal(r, "new connections", r.probe(one)+" "+r.probe(two), "closed old")
			r.matches(r.notices(), `^listener "front": filter chain "first" is closed: .*rbac$`)
			equal(r, "states", r.states(), "front:active+error")
			r.stat("listener.127.0.0.1_1.downstream_cx_closed_part", 2)
			r.stat("server.closed_parts", 1)

			r.nack("rbac", twoPorts(lacking(say("private")), say("new"))) // the closed chain is taken over
			equal(r, "after the other chain has changed", r.probe(one)+" "+r.probe(two)+" "+r.answer(public), "closed new old")
			r.nack("rbac", twoPorts(lacking(say("private")), say("new")))

			r.ack(twoPorts(say("private"), say("new")))
			equal(r, "after a good update", r.probe(one)+r.notices(), "private")
			r.stat("server.closed_parts", 0)
		})
	}
}

func TestLackClosesAtOnceWhileTheRestWarms(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		good := twoPorts(say("private"), say("old"))
		r.serve(good)
		private := r.connected(one)
		r.nack("rbac", twoPorts(lacking(say("private")), routed("web")))
		equal(r, "states", r.states(), "front:active+warming+error")
		equal(r, "answers", r.answer(private)+" "+r.probe(one)+" "+r.probe(two), "closed closed old")

		r.nack("negative", listener("front", one, "listener_filters_timeout: -1s, filter_chains: [{%s}]", say("bad")))
		equal(r, "after an invalid update", r.probe(one)+" "+r.probe(two), "closed old")
		r.ack(good)
		equal(r, "after going back", r.probe(one)+r.notices(), "private")
	})
}

func TestLackCutsConnectionsOfVersionsThatDrain(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.serve(simple("front", one, say("a")))
		oldest := r.connected(one)
		r.ack(listener("front", one, "listener_filters: [%s], filter_chains: [{%s}]", filter("http_inspector"), say("b")))
		older := r.connected(one)
		r.nack("rbac", simple("renamed", one, lacking(say("c"))))
		equal(r, "answers", r.answer(oldest, older), "closed closed")
	})
}

func TestLackOutsideTheChainsClosesTheListener(t *testing.T) {
	chain := "filter_chains: [{" + say("new") + "}]"
	for want, fields := range map[string]string{
		`listener_filters\[0\]: unsupported`: "listener_filters: [" + filter("local_ratelimit") + "], " + chain,
		"unsupported: UDP":                   `additional_addresses: [{address: {socket_address: {protocol: UDP, address: "::1", port_value: 1}}}], ` + chain,
		"matcher_tree.input: unsupported": fmt.Sprintf(`filter_chains: [{name: a, %s}, {name: b, %[1]s}], filter_chain_matcher: {matcher_tree: {
			input: {name: in, typed_config: {"@type": %[2]s, value: x}}, custom_match: {name: m, typed_config: {"@type": %[2]s, value: x}}}}`, say("new"), sayType),
	} {
		inMemory(t, defaults, func(r *rig) {
			r.serve(simple("front", one, say("old")))
			kept := r.connected(one)
			r.nack("front.*"+want, listener("front", one, "%s", fields))
			equal(r, "answers", r.answer(kept)+" "+r.probe(one), "closed closed")
			r.matches(r.notices(), "the whole listener is closed")
		})
	}
}

func TestUDPListenerLeavesItsPortToTCP(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		udp := simple("dns", one, say("udp"))
		udp.FilterChains, udp.Address.GetSocketAddress().Protocol = nil, 1
		r.serve()
		r.nack("^dns: [^;]*UDP[^;]*$", udp, simple("front", one, say("tcp")))
		equal(r, "answer", r.probe(one), "tcp")
		equal(r, "addresses", len(r.addresses("dns")), 0)
	})
}

func TestInvalidUpdateClosesNothing(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.serve(simple("front", one, say("old")))
		kept := r.connected(one)
		r.nack("negative", listener("front", one, "listener_filters_timeout: -1s, filter_chains: [{%s}]", lacking(say("new"))))
		equal(r, "answers", r.answer(kept)+" "+r.probe(one)+r.notices(), "old old")
	})
}

func TestLackInABootstrapIsAnError(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.matches(fmt.Sprint(r.begin(simple("front", one, lacking(say("a"))))), "unsupported: rbac")
	})
}

func TestRedirectedConnectionIsNeverPassedThrough(t *testing.T) {
	const private, other = "192.0.2.1:80", "192.0.2.2:80"
	for name, fields := range map[string]string{
		"closed":             "filter_chains: [{" + lacking(say("a")) + "}]",
		"closed and warming": "filter_chains: [{filter_chain_match: {destination_port: 80}, " + lacking(say("a")) + "}, {" + routed("web") + "}]",
		"invalid":            "listener_filters_timeout: -1s, filter_chains: [{" + say("a") + "}]",
		"malformed":          `filter_chains: [{filters: [{name: ""}]}]`,
	} {
		for _, wider := range [][]types.Resource{nil, {listener("wild", "0.0.0.0:80", "bind_to_port: false, filter_chains: [{%s}]", say("through"))}} {
			inMemory(t, defaults, func(r *rig) {
				rest := append(slices.Clip(wider), listener("entry", one, "use_original_dst: true, filter_chains: [{%s}]", say("through")))
				r.serve(rest...)
				kept, unrelated := r.redirected(private), r.redirected(other)
				equal(r, "before", r.answer(kept, unrelated), "through through")
				r.nack("private", append(rest, listener("private", private, "bind_to_port: false, %s", fields))...)
				equal(r, name, r.answer(kept, r.redirected(private), unrelated, r.redirected(other)), "closed closed through through")
				r.ack(rest...)
				equal(r, "once it is removed", r.answer(r.redirected(private)), "through")
			})
		}
	}
}

func TestRefusedWildcardLeavesExactListenersAlone(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.serve()
		r.nack("wild", listener("entry", one, "use_original_dst: true, filter_chains: [{%s}]", say("through")),
			listener("exact", "192.0.2.1:80", "bind_to_port: false, filter_chains: [{%s}]", say("exact")),
			listener("wild", "0.0.0.0:80", "bind_to_port: false"))
		equal(r, "answers", r.answer(r.redirected("192.0.2.1:80"), r.redirected("192.0.2.2:80"), r.redirected("[2001:db8::1]:80")), "exact closed through")
	})
}

func TestGuardThatMissesItsDeadlineClosesTheChain(t *testing.T) {
	denying := func(fc *lds.FilterContext, _ *anypb.Any) (lds.Filter, error) {
		fc.Guard("rbac")
		return fc.Next(), nil
	}
	inMemory(t, withCustom(denying), func(r *rig) {
		r.serve(twoPorts(say("private"), say("public")))
		private, public := r.connected(one), r.connected(two)
		r.ack(twoPorts(before(custom, routed("web")), routed("web")))
		time.Sleep(14 * time.Second)
		equal(r, "before the deadline", r.answer(private)+" "+r.probe(one), "private private")
		time.Sleep(2 * time.Second)
		equal(r, "after it", r.answer(private, public)+" "+r.probe(one)+" "+r.probe(two), "closed public closed public")
		r.matches(r.notices(), `^listener "front": filter chain "first" is closed: .*adds filter rbac, and has missed its deadline$`)

		r.ack(twoPorts(before(custom, routed("other")), routed("other")))
		equal(r, "after a replacement", r.probe(one), "closed")
		r.push(resource.RouteType, routes("other", "new"))
		equal(r, "once it is warm", r.probe(one)+r.notices(), "new")

		r.ack(twoPorts(before(custom, routed("web")), routed("web")))
		time.Sleep(time.Minute)
		equal(r, "with a guard that it has already", r.probe(one)+r.notices(), "new")
	})
}

func TestPlaintextEndsWhenTLSMissesItsDeadline(t *testing.T) {
	for _, fields := range []string{
		"filter_chains: [{%s}]",
		"listener_filters: [" + filter("tls_inspector") + "], filter_chains: [{filter_chain_match: {transport_protocol: tls}, %s}]",
		"filter_chains: [{filter_chain_match: {transport_protocol: tls}, %s}]",
	} {
		inMemory(t, defaults, func(r *rig) {
			r.serve(simple("front", one, say("plain")))
			secure := listener("front", one, fields, say("secure"))
			secure.FilterChains[0].TransportSocket = testcert.Socket(parse(new(tlsv3.DownstreamTlsContext),
				"{common_tls_context: {tls_certificate_sds_secret_configs: [{name: absent, sds_config: {ads: {}}}]}}"))
			r.ack(secure)
			equal(r, "before the deadline", r.probe(one), "plain")
			time.Sleep(time.Minute)
			equal(r, "after it", r.probe(one), "closed")
			r.matches(r.notices(), "adds TLS")
		})
	}
}

func TestLackInARouteTable(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.publish(resource.RouteType, routes("web", "good"))
		r.serve(simple("front", one, routed("web")))
		c := r.connected(one)
		for _, step := range []struct{ sent, answer, closed string }{{"contained", "contained", "the virtual host"}, {"lack", "no routes", "the whole table"}} {
			r.matches(r.push(resource.RouteType, routes("web", step.sent)), "web.*unsupported: that name")
			equal(r, "answer", c.ask(""), step.answer)
			r.matches(r.notices(), `^route table "web": `+step.closed+" is closed: [^\n]*$")
		}
		r.ack(simple("front", one, routed("web")), simple("side", two, routed("web")))
		synctest.Wait()
		equal(r, "a new user", r.probe(two), "no routes")
		equal(r, "NACK", r.push(resource.RouteType, routes("web", "good")), "")
		equal(r, "after a good update", c.ask("")+r.notices(), "good")
	})
}

func TestClosedInlineRouteCutsOnlyConnectionsThatHadItOpen(t *testing.T) {
	closing := func(fc *lds.FilterContext, _ *anypb.Any) (lds.Filter, error) {
		fc.Report.At("route").Unsupported("plugin", "a plug-in")
		fc.Report.At("route").Contain("a route")
		return fc.Next(), nil
	}
	inMemory(t, withCustom(closing), func(r *rig) {
		r.serve(simple("front", one, say("a")))
		open := r.connected(one)
		r.nack("plug-in", simple("front", one, before(custom, say("b"))))
		partly := r.connected(one)
		r.nack("plug-in", simple("front", one, before(custom, say("c"))))
		equal(r, "answers", r.answer(open, partly)+" "+r.probe(one), "closed b c")
	})
}

func TestWhatWillNotServeStillAsksForItsRouteTables(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.serve()
		r.nack("rbac", simple("closed", one, lacking(routed("a"))),
			listener("invalid", two, "listener_filters_timeout: -1s, filter_chains: [{%s}]", routed("b")))
		equal(r, "tables", fmt.Sprint(r.routeNames()), "[a b]")
		r.do(func() { equal(r, "pending", len(r.env.Progress().Pending), 0) })
		r.ack()
		synctest.Wait()
		equal(r, "tables", fmt.Sprint(r.routeNames()), "[]")
	})
}

func TestSkippingByName(t *testing.T) {
	denying := func(*lds.FilterContext, *anypb.Any) (lds.Filter, error) { panic("it was to be skipped") }
	for _, skipped := range []string{"{name: left-out}", strings.Replace(custom, "custom", "left-out", 1)} {
		inMemory(t, withCustom(denying), func(r *rig) {
			r.serve(twoPorts(before(skipped, say("a")), say("b")))
			r.ack(twoPorts(before(skipped, say("a")), say("c")))
			equal(r, "answer", r.probe(one), "a")
			r.matches(r.notices(), `^listener "front": filter_chains\[0\].filters\[0\]: filter left-out is skipped`)
		})
	}
}

func TestMongoProxyIsSkippedUnlessItDelays(t *testing.T) {
	mongo := func(fields string) string {
		return before(`{name: mongo, typed_config: {"@type": type.googleapis.com/xds.type.v3.TypedStruct,
			type_url: type.googleapis.com/envoy.extensions.filters.network.mongo_proxy.v3.MongoProxy, value: {`+fields+`}}}`, say("a"))
	}
	inMemory(t, defaults, func(r *rig) {
		r.serve(simple("front", one, mongo("stat_prefix: db")))
		equal(r, "answer", r.probe(one)+r.notices(), "a")
		r.nack("unsupported: mongo", simple("front", one, mongo("stat_prefix: db, delay: {fixed_delay: 1s}")))
	})
}

func TestListenerWithTooManyAddressesClosesEach(t *testing.T) {
	const last = "192.0.2.1:1025"
	var more []string
	for port := 2; port <= 1025; port++ {
		more = append(more, "{address: "+socketAddress(fmt.Sprint("192.0.2.1:", port))+"}")
	}
	for _, binds := range []bool{false, true} {
		inMemory(t, defaults, func(r *rig) {
			entry := listener("entry", one, "use_original_dst: true, filter_chains: [{%s}]", say("through"))
			wide := func(more ...string) types.Resource {
				return listener("wide", "192.0.2.1:1", "bind_to_port: %v, additional_addresses: [%s], filter_chains: [{%s}]", binds, strings.Join(more, ","), say("own"))
			}
			r.serve(entry, wide(more[1023]))
			kept := r.redirected(last)
			equal(r, "before", r.answer(kept), "own")
			r.nack("at most 1024 addresses", entry, wide(more...))
			equal(r, "answers", r.answer(kept, r.redirected(last), r.redirected("192.0.2.1:1"), r.redirected("192.0.2.1:500"), r.redirected("192.0.2.1:1026")),
				"closed closed closed closed through")
			equal(r, "a direct connection", r.probe(last), "refused")
			r.ack(entry, wide(more[1:]...))
			equal(r, "within the limit", r.answer(r.redirected(last)), "own")
		})
	}
}

func TestGuardThatCannotBindClosesTheChain(t *testing.T) {
	denying := func(fc *lds.FilterContext, _ *anypb.Any) (lds.Filter, error) {
		fc.Guard("rbac")
		return fc.Next(), nil
	}
	const three = "127.0.0.1:3"
	moved := func(first string) types.Resource {
		l := twoPorts(first, say("public")).(*listenerv3.Listener)
		l.AdditionalAddresses = append(l.AdditionalAddresses, parse(new(listenerv3.AdditionalAddress), "address: %s", socketAddress(three)))
		return l
	}
	for _, fault := range []string{"cannot bind", "cannot listen"} {
		inMemory(t, withCustom(denying), func(r *rig) {
			r.serve(twoPorts(say("private"), say("public")))
			mend := func() { r.do(func() { r.network.deaf = "" }) }
			if fault == "cannot bind" {
				rival, err := r.network.bind("tcp", three)
				r.must(err)
				mend = func() { rival.Close() }
			} else {
				r.do(func() { r.network.deaf = three })
			}
			private, public := r.connected(one), r.connected(two)
			r.nack(fault, moved(say("new")))
			equal(r, "without a new guard", r.answer(private)+r.notices(), "private")

			r.nack(fault, moved(before(custom, say("guarded"))))
			equal(r, "with one", r.answer(private, public)+" "+r.probe(one)+" "+r.probe(two), "closed public closed public")
			r.matches(r.notices(), `^listener "front": filter chain "first" is closed: .*adds filter rbac, and cannot take effect: `+fault)
			r.nack("negative", listener("front", one, "listener_filters_timeout: -1s, filter_chains: [{%s}]", say("bad")))
			equal(r, "after an invalid update", r.probe(one), "closed")

			r.nack(fault, moved(before(custom, say("guarded"))))
			mend()
			time.Sleep(10 * time.Second)
			equal(r, "once the address is free", r.probe(one)+r.notices(), "guarded")
		})
	}
}

func TestListenerWithoutRoomStaysClosedThroughAnInvalidUpdate(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.env.MaxHeld = 1000
		good := simple("front", one, say("old"))
		r.serve(good)
		r.nack("in all", simple("front", one, say(strings.Repeat("a", 1000))))
		r.nack("negative", listener("front", one, "listener_filters_timeout: -1s, filter_chains: [{%s}]", say("bad")))
		equal(r, "answer", r.probe(one), "closed")
		r.ack(good)
		equal(r, "after going back", r.probe(one)+r.notices(), "old")
	})
}

func TestFactoryThatGivesNoAnswerClosesWhatItMayGuard(t *testing.T) {
	for want, fault := range map[string]func(){
		"panic: broken":  func() { panic("broken") },
		"did not return": func() { time.Sleep(guard.Limit + time.Second) },
	} {
		var broken atomic.Bool
		factory := func(fc *lds.FilterContext, _ *anypb.Any) (lds.Filter, error) {
			if broken.Load() {
				fault()
			}
			return fc.Next(), nil
		}
		inMemory(t, withCustom(factory), func(r *rig) {
			r.serve(twoPorts(say("private"), say("public")))
			private, public := r.connected(one), r.connected(two)
			broken.Store(true)
			r.nack(want, twoPorts(before(custom, say("private")), say("public")))
			equal(r, "when the filter is new", r.answer(private, public)+" "+r.probe(one), "closed public closed")
			r.matches(r.notices(), `filter chain "first" is closed: .*adds filter custom, which was not built`)

			broken.Store(false)
			r.ack(twoPorts(before(custom, say("guarded")), say("public")))
			broken.Store(true)
			r.nack(want, twoPorts("transport_socket_connect_timeout: 9s, "+before(custom, say("guarded")), say("public")))
			equal(r, "when it serves already", r.probe(one)+r.notices(), "guarded")
			time.Sleep(guard.Limit) // for the abandoned call
		})
	}
}
