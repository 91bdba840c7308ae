package route

import (
	"fmt"
	"math/bits"
	"net/http"
	"net/netip"
	"testing"

	"github.com/cespare/xxhash/v2"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/stream"
)

func TestHashIsEnvoys(t *testing.T) {
	const a, abc uint64 = 0xd24ec4f1a98c6e5b, 0x44bc2cf5ad770999 // XXH64 of "a" and of "abc"
	bAfterA := xxhash.NewWithSeed(a)
	_, _ = bAfterA.WriteString("b")
	peer := new(stream.Peer)
	peer.Remote, peer.Local = netip.MustParseAddrPort("127.0.0.2:5"), netip.MustParseAddrPort("127.0.0.1:80")
	info := &stream.Info{Peer: peer, Client: peer.Remote, Request: stream.Head{
		Host: "abc", Path: "/?q=%61&q=2",
		Header: http.Header{"One": {"a"}, "Two": {"b", "a"}, "Long": {"a-1"}, "Cookie": {`x=1; c="abc"`}},
	}}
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

		policy(`header {header_name: "long" regex_rewrite {pattern {regex: "-.*"}}}`): a,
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
		for _, p := range []HashPolicy{newHashPolicy(lds.Report{}, action.GetHashPolicy()), ClusterHashPolicy(action.GetHashPolicy())} {
			if got, found := p.Of(info, new([]string)); got != want || found != (want != 0) {
				t.Errorf("%s: got %x, %t; want %x", config, got, found, want)
			}
		}
	}
}
