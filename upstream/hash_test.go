package upstream

import (
	"fmt"
	"math/bits"
	"net/http"
	"net/netip"
	"net/url"
	"testing"

	"github.com/cespare/xxhash/v2"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/encoding/prototext"
)

func TestHashIsEnvoys(t *testing.T) {
	const a, abc uint64 = 0xd24ec4f1a98c6e5b, 0x44bc2cf5ad770999 // XXH64 of "a" and of "abc"
	bAfterA := xxhash.NewWithSeed(a)
	_, _ = bAfterA.WriteString("b")
	peer := &Downstream{netip.MustParseAddrPort("127.0.0.2:5"), netip.MustParseAddrPort("127.0.0.1:80")}
	req := &http.Request{
		URL:    &url.URL{Host: "abc", RawQuery: "q=%61&q=2"},
		Header: http.Header{"One": {"a"}, "Two": {"b", "a"}, "Long": {"a-1"}, "Cookie": {`x=1; c="abc"`}},
	}
	policy := func(text string) string { return "hash_policy {" + text + "}" }
	header := func(name, more string) string { return policy(`header {header_name: "` + name + `"}` + more) }
	for config, want := range map[string]uint64{
		header("one", ""):  a,
		header("two", ""):  bAfterA.Sum64(),
		header("none", ""): 0,
		header("one", "") + header(":authority", ""):                             bits.RotateLeft64(a, 1) ^ abc,
		header("one", "terminal: true") + header("two", ""):                      a,
		header("none", "terminal: true") + header("one", ""):                     a,
		header("one", "") + header("none", "terminal: true") + header("two", ""): a,

		policy(`header {header_name: "long" regex_rewrite {pattern {regex: "-.*"}}}`):                         a,
		policy(`header {header_name: "long" regex_rewrite {pattern {regex: "(a)-1"} substitution: "\\1bc"}}`): abc,
		policy(`header {header_name: "one" regex_rewrite {pattern {regex: "a"} substitution: "$0\\\\"}}`):     xxhash.Sum64String(`$0\`),
		policy(`cookie {name: "c"}`):                      abc,
		policy(`cookie {name: "none"}`):                   0,
		policy(`cookie {name: "none" ttl {}}`):            xxhash.Sum64String(fmt.Sprintf("%016x", xxhash.Sum64String("127.0.0.2:5127.0.0.1:80"))),
		policy(`query_parameter {name: "q"}`):             xxhash.Sum64String("%61"),
		policy(`connection_properties {source_ip: true}`): xxhash.Sum64String("127.0.0.2"),
	} {
		action := new(routev3.RouteAction)
		if err := prototext.Unmarshal([]byte(config), action); err != nil {
			t.Fatal(err)
		}
		p, err := NewHashPolicy(action.GetHashPolicy())
		must(t, err)
		if got, found, _ := p.Hash(req, peer); got != want || found != (want != 0) {
			t.Errorf("%s: got %x, %t; want %x", config, got, found, want)
		}
	}
}

func hashInOptions(policy string) string {
	const name = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
	return `lb_policy: RING_HASH, typed_extension_protocol_options: {` + name + `: {"@type": type.googleapis.com/` + name +
		`, explicit_http_config: {http_protocol_options: {}}, hash_policy: [` + policy + `]}}`
}

func hashInPolicy(policy string) string {
	return `load_balancing_policy: {policies: [{typed_extension_config: {name: maglev, typed_config: {
		"@type": type.googleapis.com/envoy.extensions.load_balancing_policies.maglev.v3.Maglev,
		table_size: 101, consistent_hashing_lb_config: {hash_policy: [` + policy + `]}}}}]}`
}

func TestRequestsFollowTheClustersOwnHashPolicy(t *testing.T) {
	const byUser = "{query_parameter: {name: user}}"
	var endpoints []string
	for i := range 4 {
		endpoints = append(endpoints, backend(t, func(w http.ResponseWriter, req *http.Request) {
			fmt.Fprint(w, i)
		}))
	}
	r := newRig(t, ManagerOptions{})
	r.serve("options", hashInOptions(byUser), static(endpoints...))
	r.serve("typed", hashInPolicy(byUser), static(endpoints...))
	r.serve("all", aggregateOf("typed"))
	for _, name := range []string{"options", "typed", "all"} {
		for user := range 20 {
			got, err := get(t.Context(), r.Cluster(name), fmt.Sprint("/?user=", user))
			must(t, err)
			hint := Hint{Hash: xxhash.Sum64String(fmt.Sprint(user)), HasHash: true}
			want, err := get(WithHint(t.Context(), hint), r.Cluster(name), "/?user=overridden")
			must(t, err)
			wantEqual(t, "host in "+name, got, want)
		}
	}
}
