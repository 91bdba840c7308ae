package rbac

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/proxy/stream"
)

// facts is a request in plain terms. Each word is "a", "b" or absent, and each host is the last byte of an address.
type facts struct {
	path, name, sni, claim, tag, state string
	headers                            []string
	direct, source, remote, local      int
	port                               int
}

// plain is a rule as YAML, with its meaning written out over facts.
type plain struct {
	yaml  string
	holds func(facts) bool
}

type generator struct{ *rand.Rand }

func (g generator) word() string { return []string{"a", "b"}[g.IntN(2)] }

func (g generator) maybe() string { return []string{"a", "b", ""}[g.IntN(3)] }

func (g generator) facts() facts {
	return facts{
		path: "/" + g.maybe() + []string{"", "/a"}[g.IntN(2)], name: g.maybe(), sni: g.maybe(), claim: g.maybe(), tag: g.maybe(), state: g.maybe(),
		headers: strings.Fields(g.maybe() + " " + g.maybe()), direct: g.IntN(4), source: g.IntN(4), remote: g.IntN(4), local: g.IntN(4), port: g.IntN(3),
	}
}

func (g generator) leaf(principal bool) plain {
	w, n := g.word(), g.IntN(2)
	cidr, exact := fmt.Sprintf("{address_prefix: 10.0.0.%d, prefix_len: 31}", 2*n), "{exact: "+w+"}"
	metadata := "{filter: ns, path: [{key: k}], value: {string_match: " + exact + "}}"
	options := []plain{
		{"any: true", func(facts) bool { return true }},
		{"header: {name: x-a, string_match: " + exact + "}", func(f facts) bool { return slices.Contains(f.headers, w) }},
		{"url_path: {path: {exact: /" + w + "}}", func(f facts) bool { return f.path == "/"+w }},
		{"url_path: {path: {prefix: /" + w + "}}", func(f facts) bool { return strings.HasPrefix(f.path, "/"+w) }},
		{"url_path: {path: {suffix: " + w + "}}", func(f facts) bool { return strings.HasSuffix(f.path, w) }},
		{"url_path: {path: {ignore_case: true, exact: /" + strings.ToUpper(w) + "}}", func(f facts) bool { return f.path == "/"+w }},
		{"metadata: " + metadata, func(f facts) bool { return f.claim == w }},
		{"sourced_metadata: {metadata_matcher: " + metadata + "}", func(f facts) bool { return f.claim == w }},
		{"sourced_metadata: {metadata_source: ROUTE, metadata_matcher: " + metadata + "}", func(f facts) bool { return f.tag == w }},
	}
	if principal {
		options = append(options,
			plain{"authenticated: {}", func(f facts) bool { return f.name != "" }},
			plain{"authenticated: {principal_name: " + exact + "}", func(f facts) bool { return f.name == w }},
			plain{"direct_remote_ip: " + cidr, func(f facts) bool { return f.direct/2 == n }},
			plain{"source_ip: " + cidr, func(f facts) bool { return f.source/2 == n }},
			plain{"remote_ip: " + cidr, func(f facts) bool { return f.remote/2 == n }},
			plain{"filter_state: {key: k, string_match: " + exact + "}", func(f facts) bool { return f.state == w }})
	} else {
		options = append(options,
			plain{"destination_ip: " + cidr, func(f facts) bool { return f.local/2 == n }},
			plain{fmt.Sprint("destination_port: ", 80+n), func(f facts) bool { return f.port == n }},
			plain{fmt.Sprintf("destination_port_range: {start: %d, end: 82}", 80+n), func(f facts) bool { return n <= f.port && f.port < 2 }},
			plain{"requested_server_name: " + exact, func(f facts) bool { return f.sni == w }})
	}
	return options[g.IntN(len(options))]
}

// some returns a list of rules, of which all or one must hold.
func (g generator) some(principal, all bool, depth int) plain {
	var texts []string
	rules := make([]plain, 1+g.IntN(3))
	for i := range rules {
		rules[i] = g.rule(principal, depth)
		texts = append(texts, "{"+rules[i].yaml+"}")
	}
	return plain{"[" + strings.Join(texts, ", ") + "]", func(f facts) bool {
		held := 0
		for _, r := range rules {
			if r.holds(f) {
				held++
			}
		}
		return held == len(rules) || !all && held > 0
	}}
}

func (g generator) rule(principal bool, depth int) plain {
	noun := map[bool]string{true: "id", false: "rule"}[principal]
	switch kind := g.IntN(5); {
	case depth == 0 || kind > 2:
		return g.leaf(principal)
	case kind == 2:
		inner := g.rule(principal, depth-1)
		return plain{"not_" + noun + ": {" + inner.yaml + "}", func(f facts) bool { return !inner.holds(f) }}
	default:
		set := g.some(principal, kind == 0, depth-1)
		return plain{fmt.Sprintf("%s_%ss: {%[2]ss: %s}", []string{"and", "or"}[kind], noun, set.yaml), set.holds}
	}
}

func (f facts) info(t *testing.T, certificates map[string]*x509.Certificate) *stream.Info {
	address := func(host, port int) netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(host)}), uint16(port))
	}
	info := &stream.Info{
		Peer: &stream.Peer{DirectRemote: address(f.direct, 1), ServerName: f.sni}, Client: address(f.remote, 0),
		Request: httptest.NewRequestWithContext(t.Context(), http.MethodGet, f.path+"?q=/a", nil),
	}
	info.Peer.Remote, info.Peer.Local = address(f.source, 1), address(f.local, 80+f.port)
	info.Request.Header["X-A"] = f.headers
	if f.name != "" {
		info.Peer.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{certificates[f.name]}}
	}
	if f.tag != "" {
		var tagged stream.Info
		tagged.SetMetadata("ns", "k", structpb.NewStringValue(f.tag))
		info.Route = &stream.Route{Metadata: &corev3.Metadata{FilterMetadata: tagged.Metadata}}
	}
	if f.claim != "" {
		info.SetMetadata("ns", "k", structpb.NewStringValue(f.claim))
	}
	if f.state != "" {
		info.SetFilterState("k", stream.Text(f.state))
	}
	return info
}

func TestRulesAgreeWithPlainEvaluator(t *testing.T) {
	g, ca := generator{rand.New(rand.NewPCG(1, 2))}, testcert.NewCA()
	certificates := map[string]*x509.Certificate{"a": ca.Issue("spiffe://mesh/x", "a").TLS().Leaf, "b": ca.IssueRaw(testcert.AltName(6, "b")).TLS().Leaf}
	outcomes := map[bool]int{}
	for range 200 {
		action, policies := []string{"ALLOW", "DENY", "LOG"}[g.IntN(3)], make([][2]plain, g.IntN(4))
		var texts []string
		for i := range policies {
			policies[i] = [2]plain{g.some(false, false, 2), g.some(true, false, 2)}
			texts = append(texts, fmt.Sprintf("p%d: {permissions: %s, principals: %s}", i, policies[i][0].yaml, policies[i][1].yaml))
		}
		yaml, cfg, r := "{action: "+action+", policies: {"+strings.Join(texts, ", ")+"}}", new(rbacv3.RBAC), config.NewReport(fields)
		r.Fail("", protoyaml.Unmarshal("test", []byte(yaml), cfg))
		r.Check(cfg)
		e := compiler{http: true}.rules(cfg, r)
		if r.Err() != nil {
			t.Fatalf("%s: %v", yaml, r.Err())
		}
		for range 25 {
			f, policy := g.facts(), ""
			if i := slices.IndexFunc(policies, func(p [2]plain) bool { return p[0].holds(f) && p[1].holds(f) }); i >= 0 {
				policy = fmt.Sprint("p", i)
			}
			denies := action == "ALLOW" && policy == "" || action == "DENY" && policy != ""
			outcomes[denies]++
			if got := e.decide(f.info(t, certificates)); got.policy != policy || (got.denial != nil) != denies {
				t.Fatalf("%s\n%+v: got %+v, want %q and denial %t", yaml, f, got, policy, denies)
			}
		}
	}
	if min(outcomes[true], outcomes[false]) < 1000 {
		t.Errorf("the cases are one-sided: %v", outcomes)
	}
}
