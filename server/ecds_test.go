package server_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"
)

func discovered(typeURL, fields string) string {
	return fmt.Sprintf("{name: live, config_discovery: {config_source: %s, type_urls: [%s], %s}},", ads("15s"), typeURL, fields)
}

func liveFilter(typed string) *corev3.TypedExtensionConfig {
	return parse(new(corev3.TypedExtensionConfig), "name: live, typed_config: %s", typed)
}

var inlineRouted = "route_config: {virtual_hosts: [{" + answering("all", "*", "routed", "") + "}]}"

func TestECDSSwapsAnHTTPFilter(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		open := r.boot(listenersOnly, "")
		r.set(lds, httpFront(inlineRouted, discovered(sayType, "")))
		r.wantReady(false)
		mentions(t, r.pendingText(), `ECDS "live"`)
		r.add(ecds, liveFilter(say("slow")))
		r.wantReady(true)

		underWay := r.askLater()
		r.add(ecds, liveFilter(say("two")))
		r.wantReply("two")
		same(t, "filters open while a request has the old one", 2, open.Load())
		same(t, "the request under way", "slow", <-underWay)
		pass(time.Millisecond)
		same(t, "filters open afterwards", 1, open.Load())
		r.wantStat("listener_manager.listener_modified", 0)
		mentions(t, r.page("/config_dump"), "EcdsConfigDump", `"two"`)

		mentions(t, r.push(ecds, false, liveFilter(say("bad"))), "live", "is bad")
		mentions(t, r.push(ecds, false, liveFilter(`{"@type": `+onDemandType+"}")), "not among the type_urls")
		r.wantReply("two")
		mentions(t, r.push(ecds, false, liveFilter(say("lack"))), "lacking")
		r.wantReply("status 503")
		mentions(t, r.log.String(), "closed to traffic")

		r.reconnect()
		r.wantAsked(ecds, "live")
		r.add(ecds, liveFilter(say("pass")))
		r.wantReply("routed")
		if r.delta {
			r.named(ecds, map[string]proto.Message{"live": nil})
			r.wantReply("status 500")
		}
		r.set(lds)
		pass(time.Second)
		r.wantAsked(ecds)
		same(t, "filters open at the end", 0, open.Load())
	})
}

func TestECDSThatNeverComes(t *testing.T) {
	for name, c := range map[string]struct {
		fields, answer string
		waits          bool
	}{
		"no default":      {"", "status 500", true},
		"a default":       {"default_config: " + say("default"), "default", true},
		"without warming": {"apply_default_config_without_warming: true, default_config: " + say("default"), "default", false},
	} {
		t.Run(name, func(t *testing.T) {
			deltaOnly(t, func(t *testing.T, r *rig) {
				r.boot(listenersOnly, "")
				r.set(lds, httpFront(inlineRouted, discovered(sayType, c.fields)))
				r.wantReady(!c.waits)
				pass(15 * time.Second)
				r.wantReply(c.answer)
				r.add(ecds, liveFilter(say("late")))
				r.wantReply("late")
				r.named(ecds, map[string]proto.Message{"live": nil})
				r.wantReply(c.answer)
			})
		})
	}
}

func TestECDSFilterTakesPerRouteConfiguration(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(fromRDS("web"), discovered(sayType, "")))
		host := func(name, config string) string {
			return "{" + answering(name, name, "routed", "typed_per_filter_config: {live: "+config+"}") + "},"
		}
		r.add(rds, parse(new(routev3.RouteConfiguration), "name: web, virtual_hosts: [%s{%s}]",
			host("own", say("its own"))+host("bad", say("bad"))+host("off", `{"@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, disabled: true}`),
			answering("all", "*", "routed", "")))
		for _, text := range []string{"one", "two"} {
			r.add(ecds, liveFilter(say(text)))
			same(t, "answers", []string{text, "its own", "status 503", "routed"}, []string{r.ask(), r.ask("Host: own"), r.ask("Host: bad"), r.ask("Host: off")})
		}
	})
}

func TestECDSNetworkFilterWaitsForItsRoutes(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, front(discovered(managerType, "")))
		r.add(ecds, liveFilter(manager(fromRDS("first"), "")))
		r.wantReady(false)
		mentions(t, r.pendingText(), `RDS "first"`)
		r.add(rds, tableAnswering("first", "one", ""))
		r.wantReply("one")

		r.add(ecds, liveFilter(manager(fromRDS("second"), "")))
		pass(time.Minute)
		r.wantReply("one")
		mentions(t, r.pendingText(), `filter "live"`, `RDS "second"`)
		r.add(rds, tableAnswering("second", "two", ""))
		r.wantReply("two")
		pass(time.Second)
		r.wantAsked(rds, "second")
		r.wantPending()
		r.reconnect()
		r.wantAsked(ecds, "live")
		r.wantAsked(rds, "second")
		r.wantReply("two")
		if r.delta {
			r.named(ecds, map[string]proto.Message{"live": nil})
			r.wantReply("refused")
		}
	})
}

const (
	tlsInspectorType  = "type.googleapis.com/envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector"
	httpInspectorType = "type.googleapis.com/envoy.extensions.filters.listener.http_inspector.v3.HttpInspector"
	lackingType       = "type.googleapis.com/acme.Gate"
)

func ofType(typeURL string) string { return `{"@type": ` + typeURL + "}" }

// inspected has a listener filter from ECDS with these fields in its source. It answers "http" if that has found HTTP.
func inspected(routes, fields string) *listenerv3.Listener {
	l := httpFront(routes, "")
	found := httpFront("route_config: {virtual_hosts: [{"+answering("all", "*", "http", "")+"}]}", "").GetFilterChains()[0]
	found.FilterChainMatch = &listenerv3.FilterChainMatch{ApplicationProtocols: []string{"http/1.1"}}
	l.FilterChains = append(l.FilterChains, found)
	types := strings.Join([]string{tlsInspectorType, httpInspectorType, lackingType, managerType}, ", ")
	l.ListenerFilters = parse(new(listenerv3.Listener), "listener_filters: [%s]", discovered(types, fields)).GetListenerFilters()
	return l
}

func TestECDSSwapsAListenerFilter(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, inspected(inlineRouted, ""))
		r.wantReady(false)
		mentions(t, r.pendingText(), `ECDS "live"`)
		r.add(ecds, liveFilter(ofType(tlsInspectorType)))
		kept := r.keep(nil)
		same(t, "the answer", "routed", kept())

		r.add(ecds, liveFilter(ofType(httpInspectorType)))
		r.wantReply("http")
		mentions(t, r.push(ecds, false, liveFilter(manager(inlineRouted, ""))), "is a network filter, not a listener filter")
		r.wantReply("http")
		same(t, "the answer on the kept connection", "routed", kept())

		mentions(t, r.push(ecds, false, liveFilter(ofType(lackingType))), "unsupported")
		r.wantReply("refused")
		same(t, "the answer on the kept connection", "refused", kept())
		r.wantStat("server.closed_parts", 1)
		r.add(ecds, liveFilter(ofType(httpInspectorType)))
		r.wantReply("http")
		r.wantStat("server.closed_parts", 0)

		r.reconnect()
		r.wantReply("http")
		r.add(ecds, liveFilter(ofType(tlsInspectorType)))
		r.wantReply("routed")
		if r.delta {
			r.named(ecds, map[string]proto.Message{"live": nil})
			r.wantReply("refused")
		}
	})
}

func TestECDSListenerFilterThatNeverComes(t *testing.T) {
	for fields, want := range map[string]string{"": "refused", "default_config: " + ofType(httpInspectorType): "http"} {
		deltaOnly(t, func(t *testing.T, r *rig) {
			r.boot(listenersOnly, "")
			r.set(lds, inspected(inlineRouted, fields))
			pass(15 * time.Second)
			r.wantReady(true)
			mentions(t, fmt.Sprint(r.srv.Status().TimedOut), "ECDS")
			r.wantReply(want)
			if fields == "" {
				r.wantStat("listener.127.0.0.1_80.extension_config_missing", 1)
			}
			r.add(ecds, liveFilter(ofType(tlsInspectorType)))
			r.wantReply("routed")
			r.named(ecds, map[string]proto.Message{"live": nil})
			r.wantReply(want)
		})
	}
}

func TestListenerFilterThatMissesItsDeadlineCloses(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(inlineRouted, ""))
		r.set(lds, inspected(inlineRouted, ""))
		r.wantReply("routed")
		pass(15 * time.Second)
		r.wantReply("refused")
		mentions(t, r.log.String(), "adds filter live, and has missed its deadline")
		r.add(ecds, liveFilter(ofType(httpInspectorType)))
		r.wantReply("http")
	})
}

func TestECDSBuildThatGivesNoAnswerCloses(t *testing.T) {
	for text, cause := range map[string]string{"panic": "panic: boom", "stall": "did not return"} {
		t.Run(text, func(t *testing.T) {
			deltaOnly(t, func(t *testing.T, r *rig) {
				r.boot(listenersOnly, "")
				r.set(lds, httpFront(inlineRouted, discovered(sayType, "")))
				r.add(ecds, liveFilter(say("one")))
				r.wantReply("one")
				r.named(ecds, map[string]proto.Message{"live": liveFilter(say(text))})
				pass(7 * time.Second)
				r.wantReply("status 503")
				r.wantStat("server.closed_parts", 1)
				mentions(t, r.page("/status"), cause)
				r.add(ecds, liveFilter(say("two")))
				r.wantReply("two")
				r.wantStat("server.closed_parts", 0)
			})
		})
	}
}
