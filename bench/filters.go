package main

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/netip"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/bench/internal/report"
)

const (
	httpFilters = "envoy.extensions.filters.http."
	rbacRules   = 20
	tokenKey    = "a key of 32 bytes, for the bench"
)

// filterEntry is one of http_filters. It is named after its type.
type filterEntry struct{ typeName, fields string }

// filters measures listeners with and without some filters. Each gets the same requests, as a peer's sidecar sends them. They are
// in one process, so that none has other memory than the rest. It shares one core with the client and the backend: a proxy with a core
// to itself spends much of its CPU on going idle, which is noisy, and hides work that is added.
func (s *suite) filters(ctx context.Context) error {
	if _, err := s.hearthCommand(ctx); err != nil { // while all cores can build it
		return err
	}
	if err := s.shareCore(); err != nil {
		return err
	}
	b, err := s.helper(ctx, "backend", "")
	if err != nil {
		return err
	}
	transport := s.client(newTransport())
	client, err := newSidecar(transport)
	if err != nil {
		return err
	}
	peers := filterEntry{"io.istio.http.peer_metadata.Config", "downstream_discovery: [{istio_headers: {}}], downstream_propagation: [{istio_headers: {}}]"}
	inbound := []filterEntry{peers, {"istio.envoy.config.filter.http.alpn.v2alpha1.FilterConfig",
		"alpn_override: [{upstream_protocol: HTTP11, alpn_override: [istio-http/1.1, istio, http/1.1]}]"}, jwtFilter(), rbacFilter()}
	const none, policies, unused, onlyPeers, metrics = 0, 1, 2, 3, 4
	chains := [...][]filterEntry{policies: inbound, unused: inbound, onlyPeers: {peers}, metrics: {peers, {"stats.PluginConfig", ""}}}
	var addresses [len(chains)]string
	p, err := s.launch(ctx, s.hearth(func(first string) string {
		var listeners []string
		next := netip.MustParseAddrPort(first)
		for i, chain := range chains {
			addresses[i], next = next.String(), netip.AddrPortFrom(next.Addr().Next(), next.Port())
			listeners = append(listeners, filtered(b.address, chain, i == unused).listener(addresses[i]))
		}
		return filtered(b.address, nil, false).bootstrapOf(listeners...)
	}))
	if err != nil {
		return err
	}
	var samples [len(chains)][]float64
	var steps []func() error
	plan := sampling{samples: min(300, s.requests), turns: 1, requests: max(s.requests/400, 1)}
	for i, address := range addresses {
		if err := s.awaitReady(ctx, p, address); err != nil {
			return err
		}
		steps = append(steps, plan.step(ctx, client, address, p.spent, &samples[i]))
	}
	for range s.count {
		transport.CloseIdleConnections() // so that no listener keeps connections that have been lucky
		if err := s.takeTurns(ctx, plan, steps...); err != nil {
			return err
		}
	}
	bare := report.Of("no filters", samples[none])
	for _, row := range []report.Row{
		{Name: "ProxyPolicies", Work: "A request through Istio's inbound filters: CPU", Hearth: samples[policies], Floor: bare, Target: new(1.2)},
		{Name: "ProxyUnusedFilters", Work: "A request whose route disables those filters: CPU", Hearth: samples[unused], Floor: bare, Target: new(1.03)},
		{
			Name: "ProxyIstioMetrics", Work: "A request with Istio's metrics: CPU", Hearth: samples[metrics],
			Floor: report.Of("no metrics", samples[onlyPeers]), Target: new(1.15),
		},
	} {
		row.Unit, row.Paired = report.CPU, true
		s.results.Add(row)
	}
	return s.telemetry(ctx, client, b.address, samples[none])
}

func jwtFilter() filterEntry {
	keys := fmt.Sprintf(`{"keys": [{"kty": "oct", "k": %q}]}`, base64.RawURLEncoding.EncodeToString([]byte(tokenKey)))
	return filterEntry{httpFilters + "jwt_authn.v3.JwtAuthentication", fmt.Sprintf(`
		providers: {p: {issuer: bench, local_jwks: {inline_string: %q}, payload_in_metadata: payload}},
		rules: [{match: {prefix: /}, requires: {requires_any: {requirements: [{provider_name: p}, {allow_missing: {}}]}}}]`, keys)}
}

// rbacFilter has rules on a method, a path and a claim, of which only the last allows the requests that are measured.
func rbacFilter() filterEntry {
	policies := []string{"ready: {permissions: [{url_path: {path: {exact: /ready}}}], principals: [{any: true}]}"}
	for i := 1; i < rbacRules; i++ {
		path := fmt.Sprint("/other-", i)
		if i == rbacRules-1 {
			path = "/items"
		}
		policies = append(policies, fmt.Sprintf(`rule-%02d: {
			permissions: [{and_rules: {rules: [{header: {name: ":method", string_match: {exact: GET}}}, {url_path: {path: {prefix: %s}}}]}}],
			principals: [{metadata: {filter: envoy.filters.http.jwt_authn, path: [{key: payload}, {key: sub}], value: {string_match: {exact: ada}}}}]}`, i, path))
	}
	return filterEntry{httpFilters + "rbac.v3.RBAC", "rules: {policies: {" + strings.Join(policies, ", ") + "}}"}
}

// filtered is a sidecar's inbound side with a chain of filters, which its route may disable.
func filtered(backend string, chain []filterEntry, disable bool) front {
	proxy := frontOf(backend)
	proxy.node, proxy.inbound = "{id: bench, cluster: bench, metadata: {NAME: shelf-0, NAMESPACE: books, WORKLOAD_NAME: shelf}}", true
	var disabled string
	for _, f := range chain {
		proxy.filters = append(proxy.filters, fmt.Sprintf(`{name: %s, typed_config: {"@type": type.googleapis.com/%[1]s, %s}}`, f.typeName, f.fields))
		if disable {
			disabled += f.typeName + `: {"@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, disabled: true}, `
		}
	}
	proxy.routes = []string{"{match: {prefix: /}, route: {cluster: backend}, typed_per_filter_config: {" + disabled + "}}"}
	return proxy
}

// sidecar sends each request with a token and its peer metadata.
type sidecar struct {
	next   http.RoundTripper
	header http.Header
}

func newSidecar(next http.RoundTripper) (sidecar, error) {
	encode, mac := base64.RawURLEncoding.EncodeToString, hmac.New(sha256.New, []byte(tokenKey))
	token := encode([]byte(`{"alg":"HS256"}`)) + "." + encode([]byte(`{"iss":"bench","sub":"ada","exp":4000000000}`))
	mac.Write([]byte(token))
	metadata, err := proto.Marshal(&structpb.Struct{Fields: map[string]*structpb.Value{
		"NAME": structpb.NewStringValue("front-0"), "NAMESPACE": structpb.NewStringValue("books"), "WORKLOAD_NAME": structpb.NewStringValue("front"),
	}})
	return sidecar{next, http.Header{
		"Authorization":            {"Bearer " + token + "." + encode(mac.Sum(nil))},
		"X-Envoy-Peer-Metadata":    {base64.StdEncoding.EncodeToString(metadata)},
		"X-Envoy-Peer-Metadata-Id": {"sidecar~10.0.0.1~front-0.books~books.svc.cluster.local"},
	}}, err
}

func (s sidecar) RoundTrip(req *http.Request) (*http.Response, error) {
	req.Header = s.header
	return s.next.RoundTrip(req)
}
