package server_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/control/warm"
	testplane "github.com/hearth/hearth/internal/test/plane"
)

var withVHDS = "vhds: {config_source: " + ads("15s") + "}"

func virtualHost(name, domain, text, fields string) *routev3.VirtualHost {
	return parse(new(routev3.VirtualHost), "%s", answering(name, domain, text, fields))
}

func TestVHDSAddsVirtualHosts(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(fromRDS("web"), ""))
		r.add(rds, tableAnswering("web", "fallback", withVHDS))
		r.wantReady(false)
		mentions(t, r.pendingText(), `VHDS "web"`)
		r.add(vhds, virtualHost("web/a", "a", "a1", ""), virtualHost("web/b", "b", "b1", ""), virtualHost("other/c", "c", "c1", ""))
		answers := func(want ...string) {
			t.Helper()
			same(t, "answers", want, []string{r.ask("Host: a"), r.ask("Host: b"), r.ask("Host: c")})
		}
		answers("a1", "b1", "fallback")
		mentions(t, r.page("/config_dump"), `"web/a"`, "a1")

		nack := r.push(vhds, false, virtualHost("web/a", "b", "a2", ""), virtualHost("web/c", "c", "c2", ""))
		same(t, "NACK", `web/a: domains[0]: domain "b" appears twice`, nack)
		answers("a1", "b1", "c2")
		mentions(t, r.push(vhds, false, virtualHost("web/c", "c", "c3", "typed_per_filter_config: {}, request_headers_to_add: [{header: {key: a, value: '%NO_SUCH%'}}]")), "web/c")

		r.add(vhds, virtualHost("web/c", "c", "c4", ""))
		r.add(rds, tableAnswering("web", "fallback 2", withVHDS))
		r.reconnect()
		r.named(vhds, map[string]proto.Message{"web/b": nil, "web/a": virtualHost("web/a", "a", "a3", "")})
		answers("a3", "fallback 2", "c4")

		r.add(rds, tableAnswering("web", "alone", ""))
		answers("alone", "alone", "alone")
		r.wantPending()
	})
}

func TestVHDSNeedsDelta(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(fromRDS("web"), ""))
		if nack := r.push(rds, false, tableAnswering("web", "fallback", withVHDS)); !r.delta {
			mentions(t, nack, "vhds.config_source", "DELTA_GRPC")
			return
		}
		pass(15 * time.Second)
		r.wantReply("fallback")
		mentions(t, fmt.Sprint(r.srv.Status().TimedOut), "VHDS")
	})
}

func TestVirtualHostOnDemand(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(fromRDS("web"), "{name: guard, typed_config: "+say("pass")+"},"+onDemand))
		r.add(rds, parse(new(routev3.RouteConfiguration), "name: web, %s", withVHDS))
		r.add(vhds)
		answer := func(alias string, host *routev3.VirtualHost) {
			resource := &discoveryv3.Resource{Name: alias}
			if host != nil {
				resource = testplane.Wrap(vhds, host.GetName(), "1", must(proto.Marshal(host)))
			}
			resource.Aliases = []string{alias}
			same(t, "NACK", "", r.respond(testplane.Response{Type: vhds, Resources: []*discoveryv3.Resource{resource}}))
		}

		first := r.askLater("Host: Shop.test")
		r.wantAsked(vhds, "web/shop.test")
		mentions(t, r.pendingText(), `requested virtual host "web/shop.test"`)
		answer("web/shop.test", virtualHost("web/shop", "shop.test", "routed", "typed_per_filter_config: {guard: "+say("denied")+"}"))
		same(t, "the first request meets the route's configuration of an earlier filter", "denied", <-first)

		unknown := r.askLater("Host: unknown")
		answer("web/unknown", nil)
		same(t, "an unknown host", "status 404", <-unknown)
		began := time.Now()
		r.wantReply("status 404", "Host: silent")
		same(t, "the wait", warm.DemandTimeout, time.Since(began))
		pass(2 * warm.UnmetLife)
		r.wantAsked(vhds, "web/shop.test")
		r.wantPending()

		pass(warm.DemandIdle - time.Minute)
		r.wantReply("denied", "Host: shop.test")
		pass(warm.DemandIdle - time.Minute)
		r.wantAsked(vhds, "web/shop.test")
		pass(2 * time.Minute)
		r.wantAsked(vhds)
	})
}

func TestVirtualHostOnDemandOutlivesItsStreamUntilRemoved(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(fromRDS("web"), onDemand))
		r.add(rds, parse(new(routev3.RouteConfiguration), "name: web, %s", withVHDS))
		r.add(vhds)
		first := r.askLater("Host: shop.test")
		shop := testplane.Wrap(vhds, "web/shop", "1", must(proto.Marshal(virtualHost("web/shop", "shop.test", "routed", ""))))
		shop.Aliases = []string{"web/shop.test"}
		same(t, "NACK", "", r.respond(testplane.Response{Type: vhds, Resources: []*discoveryv3.Resource{shop}}))
		same(t, "the first request", "routed", <-first)

		r.reconnect()
		asked, _ := r.subscription(vhds)
		same(t, "the new stream asks for the alias", true, slices.Contains(asked, "web/shop.test"))
		r.wantReply("routed", "Host: shop.test")
		r.named(vhds, map[string]proto.Message{"web/shop": nil})
		r.wantReply("status 404", "Host: shop.test")
	})
}

const scopeKey = `scope_key_builder: {fragments: [{header_value_extractor: {name: x-tenant, element_separator: ";", element: {key: id, separator: "="}}}]}`

var fromSRDS = fmt.Sprintf("scoped_routes: {name: tenants, %s, rds_config_source: %s, scoped_rds: {scoped_rds_config_source: %[2]s}}", scopeKey, ads("15s"))

func scope(name, key, table, fields string) *routev3.ScopedRouteConfiguration {
	return parse(new(routev3.ScopedRouteConfiguration), "name: %s, key: {fragments: [{string_key: %s}]}, route_configuration_name: %s, %s", name, key, table, fields)
}

func tenant(id string) string { return "X-Tenant: plan=free;id=" + id }

func TestScopedRoutes(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(fromSRDS, ""))
		mentions(t, r.pendingText(), "SRDS")
		a, b := scope("a", "ka", "one", ""), scope("b", "kb", "two", "")
		r.set(srds, a, b)
		r.add(rds, tableAnswering("one", "1", ""))
		r.wantReady(false)
		mentions(t, r.pendingText(), `scope "b"`, `RDS "two"`)
		r.add(rds, tableAnswering("two", "2", ""))
		answers := func(want ...string) {
			t.Helper()
			same(t, "answers", want, []string{r.ask(tenant("ka")), r.ask(tenant("kb")), r.ask(tenant("kc"))})
		}
		answers("1", "2", "status 404")
		r.wantReply("status 404")
		mentions(t, r.page("/config_dump"), "ScopedRoutesConfigDump", `"kb"`)

		a, c := scope("a", "ka", "three", ""), scope("c", "kc", "two", "")
		r.set(srds, a, b, c)
		pass(time.Minute)
		answers("1", "2", "2") // the scope that is stuck holds up only itself
		r.add(rds, tableAnswering("three", "3", ""))
		answers("3", "2", "2")
		r.wantAsked(rds, "three", "two")

		same(t, "NACK", `b: key: scope "c" has the same key`, r.push(srds, true, a, scope("b", "kc", "three", ""), c))
		answers("3", "2", "2")
		r.reconnect()
		r.set(srds, scope("a", "kc", "three", ""), scope("c", "ka", "two", ""))
		answers("2", "status 404", "3")

		changed := httpFront(fromSRDS, "")
		changed.FilterChains = append(changed.FilterChains, parse(proto.CloneOf(changed.GetFilterChains()[0]), "filter_chain_match: {destination_port: 1}"))
		r.set(lds, changed)
		r.set(srds, scope("a", "ka", "three", ""))
		answers("3", "status 404", "status 404")
		r.wantPending()
	})
}

func TestScopesFromALocator(t *testing.T) {
	const shop = "xdstp://cp/envoy.config.route.v3.ScopedRouteConfiguration/shop/"
	bothVariants(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(strings.Replace(fromSRDS, "scoped_rds: {", fmt.Sprintf("scoped_rds: {srds_resources_locator: %q, ", shop+"*"), 1), ""))
		r.wantAsked(srds, shop+"*")
		mentions(t, r.pendingText(), "SRDS", shop)
		a, b := scope(strconv.Quote(shop+"a"), "ka", "one", ""), scope(strconv.Quote(shop+"b"), "kb", "one", "")
		r.set(srds, a, b, scope("outside", "kc", "one", ""))
		r.add(rds, tableAnswering("one", "1", ""))
		r.wantReady(true)
		r.wantReply("1", tenant("ka"))
		r.wantReply("1", tenant("kb"))
		r.wantReply("status 404", tenant("kc"))
		r.reconnect()
		r.set(srds, a)
		r.wantReply("1", tenant("ka"))
		r.wantReply("status 404", tenant("kb"))
	})
}

func TestScopeOnDemand(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(fromSRDS, onDemand))
		r.set(srds, scope("a", "ka", "one", "on_demand: true"), scope("b", "kb", "two", "on_demand: true"))
		r.wantReady(true)
		r.wantAsked(rds)
		first := r.askLater(tenant("ka"))
		r.wantAsked(rds, "one")
		r.add(rds, tableAnswering("one", "1", ""))
		same(t, "the first request", "1", <-first)
		r.wantReply("status 404", tenant("kb"))
		r.add(rds, tableAnswering("two", "2", ""))
		r.wantReply("2", tenant("kb"))

		r.reconnect()
		r.wantAsked(rds, "one", "two")
		r.set(srds, scope("b", "kb", "two", "on_demand: true"))
		r.wantReply("status 404", tenant("ka"))
		r.wantReply("2", tenant("kb"))
		pass(time.Second)
		r.wantAsked(rds, "two")
	})
}

func TestInternalRedirectIsJudgedInTheScopeThatItLeadsTo(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.host(1, nil, func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Location", "http://next.test/")
			w.Header().Set("X-Tenant", "id="+req.Header.Get("X-To"))
			w.WriteHeader(http.StatusFound)
		})
		r.boot(listenersOnly, "", staticCluster("red", 1))
		r.set(lds, httpFront(fromSRDS, ""))
		r.set(srds, scope("a", "ka", "one", ""), scope("b", "kb", "two", ""), scope("c", "kc", "three", ""))
		r.add(rds,
			parse(new(routev3.RouteConfiguration), `name: one, virtual_hosts: [{name: all, domains: ["*"], routes: [{name: listed, match: {prefix: /},
				route: {cluster: red, internal_redirect_policy: {response_headers_to_copy: [x-tenant], predicates: [{name: p, typed_config: {
				"@type": type.googleapis.com/envoy.extensions.internal_redirect.allow_listed_routes.v3.AllowListedRoutesConfig,
				allowed_route_names: [listed]}}]}}}]}]`),
			parse(new(routev3.RouteConfiguration), "name: two, virtual_hosts: [{%s}]", answering("all", "*", "2", "name: listed")),
			parse(new(routev3.RouteConfiguration), "name: three, virtual_hosts: [{%s}]", answering("all", "*", "3", "name: unlisted")))
		r.wantReply("2", tenant("ka"), "X-To: kb")
		r.wantReply("status 302", tenant("ka"), "X-To: kc")
		r.wantStat("http.http.passthrough_internal_redirect_predicate", 1)
		r.wantReply("status 302", tenant("ka"), "X-To: nobody")
		r.wantStat("http.http.passthrough_internal_redirect_no_route", 1)
	})
}

func TestInlineScopes(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		inline := func(keys ...string) string {
			list := ""
			for i, key := range keys {
				list += fmt.Sprintf("{name: s%d, key: {fragments: [{string_key: %s}]}, route_configuration: {virtual_hosts: [{%s}]}},", i, key, answering("all", "*", key, ""))
			}
			return `scoped_routes: {name: tenants, scope_key_builder: {fragments: [{header_value_extractor: {name: x-path, element_separator: /, index: 1}}]},
				scoped_route_configurations_list: {scoped_route_configurations: [` + list + "]}}"
		}
		r.set(lds, httpFront(inline("a", "b"), ""))
		same(t, "answers", []string{"a", "b", "status 404"}, []string{r.ask("X-Path: b/a"), r.ask("X-Path: /b/c"), r.ask("X-Path: a")})
		mentions(t, r.push(lds, true, httpFront(inline("a", "a"), "")), "scoped_route_configurations[1].key")
	})
}
