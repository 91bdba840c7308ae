package server_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/upstream"
)

// These tests follow a lack or a missed deadline through each service other than LDS and plain RDS.

const (
	lackingHeader = "request_headers_to_add: [{header: {key: a, value: '%NO_SUCH%'}}]"
	lackingFilter = `{name: lua, typed_config: {"@type": type.googleapis.com/acme.Lua}},`
)

// keep connects to port 80, with TLS unless cfg is nil. The result asks on that connection as [rig.ask] does.
func (r *rig) keep(cfg *tls.Config) (ask func() string) {
	conn := must(r.net.Dial(context.Background(), "tcp", "127.0.0.1:80"))
	socket := conn
	r.t.Cleanup(func() { socket.Close() })
	if cfg != nil {
		conn = tls.Client(conn, cfg)
	}
	reader := bufio.NewReader(conn)
	return func() string {
		if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: a\r\n\r\n"); err != nil {
			return "refused"
		}
		response, err := http.ReadResponse(reader, nil)
		if err != nil {
			return "refused"
		}
		defer response.Body.Close()
		body := must(io.ReadAll(response.Body))
		if response.StatusCode != http.StatusOK {
			return fmt.Sprint("status ", response.StatusCode)
		}
		return string(body)
	}
}

func TestLackInECDSCutsKeptConnections(t *testing.T) {
	closedRoute := "route_config: {virtual_hosts: [{" + answering("all", "*", "routed", lackingHeader) + "}]}"
	for name, c := range map[string]struct{ update, answer string }{
		"a filter": {manager(inlineRouted, lackingFilter), "refused"},
		"a route":  {manager(closedRoute, ""), "status 503"},
	} {
		t.Run(name, func(t *testing.T) {
			deltaOnly(t, func(t *testing.T, r *rig) {
				r.boot(listenersOnly, "")
				r.set(lds, front(discovered(managerType, "")))
				r.add(ecds, liveFilter(manager(inlineRouted, "")))
				kept := r.keep(nil)
				same(t, "the answer", "routed", kept())
				r.add(ecds, liveFilter(manager(inlineRouted+", via: two", "")))
				same(t, "the answer after a good update", "routed", kept())

				mentions(t, r.push(ecds, false, liveFilter(c.update)), "unsupported")
				r.wantReply(c.answer)
				same(t, "the answer on the kept connection", "refused", kept())
				r.wantStat("server.closed_parts", 1)

				r.add(ecds, liveFilter(manager(fromRDS("late"), "")))
				r.wantReply(c.answer)
				r.wantStat("server.closed_parts", 1)
				r.add(rds, tableAnswering("late", "open", ""))
				r.wantReply("open")
				r.wantStat("server.closed_parts", 0)
			})
		})
	}
}

func TestGuardFromECDSThatMissesItsDeadlineCloses(t *testing.T) {
	guarded := liveFilter(manager(fromRDS("late"), "{name: guard, typed_config: "+say("pass")+"},"))
	for name, c := range map[string]struct {
		mend   func(*rig)
		answer string
	}{
		"the table comes": {func(r *rig) { r.add(rds, tableAnswering("late", "guarded", "")) }, "guarded"},
		"the guard goes":  {func(r *rig) { r.add(ecds, liveFilter(manager(fromRDS("late"), ""))) }, "routed"},
	} {
		t.Run(name, func(t *testing.T) {
			deltaOnly(t, func(t *testing.T, r *rig) {
				r.boot(listenersOnly, "")
				r.set(lds, front(discovered(managerType, "")))
				r.add(ecds, liveFilter(manager(inlineRouted, "")))
				kept := r.keep(nil)
				same(t, "the answer", "routed", kept())

				r.add(ecds, guarded)
				pass(14 * time.Second)
				r.wantReply("routed")
				pass(time.Second)
				r.wantReply("refused")
				same(t, "the answer on the kept connection", "refused", kept())
				r.wantStat("server.closed_parts", 1)
				mentions(t, r.log.String(), "adds filter guard, and has missed its deadline")

				c.mend(r)
				r.wantReply(c.answer)
				r.wantStat("server.closed_parts", 0)
			})
		})
	}
}

func TestLackInATableWithVHDSCloses(t *testing.T) {
	table := func(fields, source string) *routev3.RouteConfiguration {
		return parse(new(routev3.RouteConfiguration), "name: web, virtual_hosts: [{%s}], vhds: {config_source: %s}", answering("all", "*", "two", fields), source)
	}
	for name, update := range map[string]*routev3.RouteConfiguration{
		"a route, while the virtual hosts do not come": table(lackingHeader, ads("15s")),
		"the source of the virtual hosts":              table("", "{self: {}}"),
	} {
		t.Run(name, func(t *testing.T) {
			deltaOnly(t, func(t *testing.T, r *rig) {
				r.boot(listenersOnly, "")
				r.set(lds, httpFront(fromRDS("web"), ""))
				r.add(rds, tableAnswering("web", "one", ""))
				mentions(t, r.push(rds, false, update), "unsupported")
				r.wantReply("status 503")
				r.wantStat("server.closed_parts", 1)
				r.add(rds, tableAnswering("web", "three", ""))
				r.wantReply("three")
			})
		})
	}
}

func withTLS(cfg *tlsv3.DownstreamTlsContext) *listenerv3.Listener {
	l := httpFront(inlineRouted, "")
	l.FilterChains[0].TransportSocket = testcert.Socket(cfg)
	return l
}

func TestLackInAValidationContextFromSDSCloses(t *testing.T) {
	ca := testcert.NewCA()
	cfg, client := mutualTLS(ca)
	stricter := ca.Secret("ca")
	stricter.GetValidationContext().CustomValidatorConfig = parse(new(corev3.TypedExtensionConfig), `name: own, typed_config: {"@type": type.googleapis.com/acme.Validator}`)

	bothVariants(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, withTLS(cfg))
		r.add(sds, ca.Secret("ca"))
		draining := r.keep(client)
		same(t, "the answer", "routed", draining())
		changed := withTLS(cfg)
		changed.FilterChains[0].Name = "changed"
		r.set(lds, changed)
		kept := r.keep(client)
		r.add(sds, ca.Secret("ca"))
		same(t, "the answer after good updates", "routed", kept())

		mentions(t, r.push(sds, false, stricter), "custom_validator_config", "unsupported")
		same(t, "the answers on connections from before", []string{"refused", "refused"}, []string{kept(), draining()})
		same(t, "the answer under the lack", "refused", r.keep(client)())
		r.wantStat("server.closed_parts", 1)

		r.add(sds, ca.Secret("ca"))
		same(t, "the answer afterwards", "routed", r.keep(client)())
		r.wantStat("server.closed_parts", 0)
	})
}

// A lack must not make the fields beside it look invalid, or plaintext would serve on.
func TestTLSThatHearthLacksClosesPlaintext(t *testing.T) {
	leaf := testcert.NewCA().Issue("a")
	chain := fmt.Sprintf("certificate_chain: {inline_string: %q}", leaf.PEM)
	good := fmt.Sprintf("tls_certificates: [{%s, private_key: {inline_string: %q}}]", chain, leaf.KeyPEM)
	encrypted := strings.ReplaceAll(leaf.KeyPEM, "PRIVATE", "ENCRYPTED PRIVATE")
	for name, fields := range map[string]string{
		"a key provider": "common_tls_context: {tls_certificates: [{" + chain + ", private_key_provider: {provider_name: hsm}}]}",
		"PKCS 12":        "common_tls_context: {tls_certificates: [{pkcs12: {inline_string: x}}]}",
		"a password": fmt.Sprintf("common_tls_context: {tls_certificates: [{%s, private_key: {inline_string: %q}, password: {inline_string: x}}]}",
			chain, encrypted),
		"a selector":            `common_tls_context: {custom_tls_certificate_selector: {name: own, typed_config: {"@type": type.googleapis.com/acme.Selector}}}`,
		"the system's roots":    "common_tls_context: {" + good + ", validation_context: {system_root_certs: {}, match_subject_alt_names: [{exact: a}]}}",
		"a demand and no trust": "require_client_certificate: true, common_tls_context: {" + good + "}",
	} {
		t.Run(name, func(t *testing.T) {
			deltaOnly(t, func(t *testing.T, r *rig) {
				r.boot(listenersOnly, "")
				r.set(lds, httpFront(inlineRouted, ""))
				r.wantReply("routed")
				mentions(t, r.push(lds, false, withTLS(parse(new(tlsv3.DownstreamTlsContext), "%s", fields))), "unsupported")
				r.wantReply("refused")
			})
		})
	}
}

func TestFilterThatHearthLacksCloses(t *testing.T) {
	const filters = "type.googleapis.com/envoy.extensions.filters.http."
	discoveredRouter := func(name string) *listenerv3.Listener {
		return front(fmt.Sprintf(`{name: http, typed_config: {"@type": %s, stat_prefix: http, %s, http_filters: [
			{name: %s, config_discovery: {config_source: %s, type_urls: [%q]}}]}}`, managerType, inlineRouted, name, ads("15s"), filters+"router.v3.Router"))
	}
	for name, update := range map[string]*listenerv3.Listener{
		"a router by ECDS":                 discoveredRouter("last"),
		"a router by ECDS, under its name": discoveredRouter("envoy.filters.http.router"),
		"a filter that is not linked":      httpFront(inlineRouted, `{name: web, typed_config: {"@type": `+filters+`grpc_web.v3.GrpcWeb}},`),
	} {
		t.Run(name, func(t *testing.T) {
			deltaOnly(t, func(t *testing.T, r *rig) {
				r.boot(listenersOnly, "")
				r.set(lds, httpFront(inlineRouted, ""))
				r.wantReply("routed")
				mentions(t, r.push(lds, false, update), "http_filters[0]", "unsupported")
				r.wantReply("refused")
				r.wantStat("server.closed_parts", 1)
			})
		})
	}
}

func TestRouteTablePastALimitCloses(t *testing.T) {
	before := func(n int, expression string) *routev3.RouteConfiguration {
		table := tableAnswering("web", "wider", "")
		route := parse(new(routev3.Route), "match: {safe_regex: {regex: %q}}, direct_response: {status: 403}", expression)
		table.VirtualHosts[0].Routes = append(slices.Repeat([]*routev3.Route{route}, n), table.VirtualHosts[0].Routes...)
		return table
	}
	for want, update := range map[string]*routev3.RouteConfiguration{
		"bytes exceed the limit": before(1, strings.Repeat("a", 40_000)),
		"instructions":           before(1, strings.Repeat("a{1000}", 40)),
		"once decoded":           before(200, strings.Repeat("a{1000}", 15)),
	} {
		t.Run(want, func(t *testing.T) {
			deltaOnly(t, func(t *testing.T, r *rig) {
				r.boot(listenersOnly, "")
				r.set(lds, httpFront(fromRDS("web"), ""))
				r.add(rds, tableAnswering("web", "one", ""))
				mentions(t, r.push(rds, false, update), want)
				r.wantReply("status 503")
				r.wantStat("server.closed_parts", 1)
				r.add(rds, tableAnswering("web", "two", ""))
				r.wantReply("two")
			})
		})
	}
}

func TestListenerPastALimitCloses(t *testing.T) {
	route := fmt.Sprintf("{match: {safe_regex: {regex: %q}}, direct_response: {status: 403}},", strings.Repeat("a{1000}", 15))
	large := httpFront(`route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [`+strings.Repeat(route, 200)+"]}]}", "")
	wide := httpFront(inlineRouted, "")
	match := new(listenerv3.FilterChainMatch)
	for i := range uint32(1100) {
		match.SourcePorts, match.ServerNames = append(match.SourcePorts, i+1), append(match.ServerNames, fmt.Sprint("host", i))
	}
	wide.FilterChains = append(wide.FilterChains, &listenerv3.FilterChain{FilterChainMatch: match, Filters: wide.FilterChains[0].Filters})
	for want, update := range map[string]*listenerv3.Listener{"once decoded": large, "entries": wide} {
		t.Run(want, func(t *testing.T) {
			deltaOnly(t, func(t *testing.T, r *rig) {
				r.boot(listenersOnly, "")
				r.set(lds, httpFront(inlineRouted, ""))
				mentions(t, r.push(lds, false, update), want)
				r.wantReply("refused")
				r.wantStat("server.closed_parts", 1)
				r.set(lds, httpFront(inlineRouted, ""))
				r.wantReply("routed")
			})
		})
	}
}

func TestChangedGuardThatMissesItsDeadlineCloses(t *testing.T) {
	guard := func(rules string) string { return "{name: guard, typed_config: " + say(rules) + "}," }
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(inlineRouted, guard("pass")))
		r.set(lds, httpFront(fromRDS("late"), guard("pass")))
		pass(time.Minute)
		r.wantReply("routed")
		r.set(lds, httpFront(fromRDS("late"), guard("denied")))
		r.wantReply("refused")
		mentions(t, r.log.String(), "changes filter guard, and has missed its deadline")
		r.add(rds, tableAnswering("late", "open", ""))
		r.wantReply("denied")
	})
}

func tlsCluster(name, fields string) *clusterv3.Cluster {
	c := edsCluster(name, "15s", fields)
	c.TransportSocket = testcert.Socket(parse(new(tlsv3.UpstreamTlsContext),
		"common_tls_context: {validation_context_sds_secret_config: {name: ca, sds_config: %s}}", ads("15s")))
	return c
}

func TestClusterThatAddsTLSAndCannotServeCloses(t *testing.T) {
	large := tlsCluster("api", "")
	large.HealthChecks = slices.Repeat([]*corev3.HealthCheck{parse(new(corev3.HealthCheck),
		"http_health_check: {service_name_matcher: {safe_regex: {regex: %q}}}", costly)}, 200)
	const lackingType = `filters: [{name: own, typed_config: {"@type": type.googleapis.com/acme.Filter}}]`
	for want, update := range map[string]*clusterv3.Cluster{
		"adds TLS, and has missed its deadline": tlsCluster("api", ""),
		"adds TLS, and cannot take effect":      tlsCluster("api", lackingType),
		"once decoded":                          large,
	} {
		t.Run(want, func(t *testing.T) {
			deltaOnly(t, func(t *testing.T, r *rig) {
				r.backend(1)
				r.boot("cds_config: "+ads("0s"), "")
				plain := edsCluster("api", "15s", "")
				both := parse(new(clusterv3.Cluster), `name: both, lb_policy: CLUSTER_PROVIDED, cluster_type: {name: aggregate, typed_config: {
					"@type": type.googleapis.com/envoy.extensions.clusters.aggregate.v3.ClusterConfig, clusters: [api, spare]}}`)
				spare := staticCluster("spare", 2)
				r.set(cds, plain, both, spare)
				r.add(eds, assignment("api", 1))
				conn := must(r.srv.Cluster("api").Dial(t.Context()))
				defer conn.Close()

				mentions(t, r.push(cds, true, edsCluster("api", "15s", lackingType), both, spare), "unsupported")
				r.wantPort("api", 1)
				r.wantPort("both", 1)

				r.push(cds, true, update, both, spare)
				pass(20 * time.Second)
				mentions(t, r.push(cds, true, edsCluster("api", "15s", "connect_timeout: -1s"), both, spare), "connect_timeout")
				_, err := r.srv.Cluster("api").Pick(upstream.Hint{})
				same(t, "is ErrNoHealthyHost", true, errors.Is(err, upstream.ErrNoHealthyHost))
				mentions(t, err.Error(), want)
				r.wantPort("both", 2)
				r.wantStat("server.closed_parts", 1)
				if _, err := conn.Write([]byte("GET")); err == nil {
					t.Error("the plaintext connection is still open")
				}

				r.set(cds, plain, both, spare)
				r.wantPort("api", 1)
				r.wantPort("both", 1)
				r.wantStat("server.closed_parts", 0)
			})
		})
	}
}

func TestRestartFromTheCacheReopensNoCluster(t *testing.T) {
	const lack = `filters: [{name: own, typed_config: {"@type": type.googleapis.com/acme.Filter}}]`
	bothVariants(t, func(t *testing.T, r *rig) {
		r.options.XDSCacheDir = t.TempDir()
		r.start(clustersOnly)
		r.set(cds, edsCluster("api", "15s", ""), edsCluster("other", "15s", ""))
		r.add(eds, assignment("api", 1), assignment("other", 2))
		mentions(t, r.push(cds, true, tlsCluster("api", lack), edsCluster("other", "15s", lack)), "unsupported")
		r.wantStat("server.closed_parts", 1)
		same(t, "error", nil, r.srv.Shutdown(t.Context()))

		r.severable()
		r.start(clustersOnly)
		pass(time.Minute)
		r.wantPort("other", 2) // its update protects nothing more
		if _, err := r.srv.Cluster("api").Pick(upstream.Hint{}); err == nil {
			t.Error("the cluster serves in plaintext again")
		}
	})
}

func TestClosedValidationContextCutsConnectionsToHosts(t *testing.T) {
	ca := testcert.NewCA()
	for name, spoil := range map[string]func(r *rig, path string){
		"by SDS": func(r *rig, _ string) {
			stricter := ca.Secret("ca")
			stricter.GetValidationContext().CustomValidatorConfig = parse(new(corev3.TypedExtensionConfig), `name: own, typed_config: {"@type": type.googleapis.com/acme.Validator}`)
			r.push(sds, false, stricter)
		},
		"by its file": func(_ *rig, path string) { must(0, os.Truncate(path, 16<<20+1)) },
	} {
		t.Run(name, func(t *testing.T) {
			deltaOnly(t, func(t *testing.T, r *rig) {
				host := &http.Server{Handler: http.NotFoundHandler()}
				secured := &tls.Config{Certificates: []tls.Certificate{ca.Issue("a").TLS()}, SessionTicketsDisabled: true}
				listener := tls.NewListener(must(r.net.Listen("127.0.0.1:1")), secured)
				go func() { _ = host.Serve(listener) }()
				defer host.Close()
				path := filepath.Join(t.TempDir(), "ca.pem")
				replaceFile(path, []byte(ca.PEM))

				r.boot("cds_config: "+ads("0s"), "")
				r.set(cds, tlsCluster("api", ""))
				r.add(eds, assignment("api", 1))
				r.add(sds, parse(new(tlsv3.Secret), "name: ca, validation_context: {trusted_ca: {filename: %q}}", path))
				conn := must(r.srv.Cluster("api").Dial(t.Context()))
				defer conn.Close()

				spoil(r, path)
				pass(3 * time.Second) // without any handshake
				r.wantStat("server.closed_parts", 1)
				if _, err := conn.Write([]byte("GET")); err == nil {
					t.Error("the connection from before is still open")
				}
				if late, err := r.srv.Cluster("api").Dial(t.Context()); err == nil {
					late.Close()
					t.Error("a handshake succeeded")
				}

				replaceFile(path, []byte(ca.PEM))
				r.add(sds, parse(new(tlsv3.Secret), "name: ca, validation_context: {trusted_ca: {filename: %q}}", path))
				pass(3 * time.Second)
				r.wantStat("server.closed_parts", 0)
			})
		})
	}
}

func TestFlushTimeoutOfARouteIsALack(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(fromRDS("web"), ""))
		r.add(rds, tableAnswering("web", "one", ""))
		update := parse(new(routev3.RouteConfiguration),
			`name: web, virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: xds, flush_timeout: 1s}}]}]`)
		mentions(t, r.push(rds, false, update), "flush_timeout", "unsupported")
		r.wantStat("server.closed_parts", 1)
	})
}
