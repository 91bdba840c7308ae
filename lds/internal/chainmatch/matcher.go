package chainmatch

import (
	"cmp"
	"net/netip"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match/tree"
)

var inputs = tree.Inputs[*Conn]{
	Source:       func(c *Conn) netip.AddrPort { return c.Source },
	DirectSource: func(c *Conn) netip.AddrPort { return cmp.Or(c.Direct, c.Source) },
	Destination:  func(c *Conn) netip.AddrPort { return c.Destination },
	ServerName:   func(c *Conn) string { return c.ServerName },
	Transport:    func(c *Conn) string { return c.Transport },
	Protocols:    func(c *Conn) []string { return c.Protocols },
}

// ByMatcher compiles a filter_chain_matcher, which takes the place of a [Table], into a function like [Table.Find]. A name
// that no chain has is no match. The report stands at the listener.
func ByMatcher(m *xdsmatcherv3.Matcher, chains []*listenerv3.FilterChain, r config.Report) func(Conn) (n int, ok bool) {
	numbers := map[string]int{}
	for i, c := range chains {
		if c.GetName() == "" {
			r.Index("filter_chains", i).Invalid("name", "is required with filter_chain_matcher")
		} else if earlier, taken := numbers[c.GetName()]; taken {
			r.Index("filter_chains", i).Invalid("name", "filter_chains[%d] has it too", earlier)
		}
		numbers[c.GetName()] = i
	}
	nameOf := tree.New(m, r.At("filter_chain_matcher"), inputs, chainName)
	return func(c Conn) (int, bool) {
		name, _ := nameOf(&c)
		n, ok := numbers[name]
		return n, ok
	}
}

func chainName(action *xdscorev3.TypedExtensionConfig, r config.Report) string {
	var name wrapperspb.StringValue
	if typ := config.TypeName(action.GetTypedConfig()); typ != "google.protobuf.StringValue" {
		r.UnsupportedExtension("", action.GetName(), typ)
	} else if wire, ok := r.Encoding(action.GetTypedConfig(), &name); ok {
		r.Fail("typed_config", proto.Unmarshal(wire, &name))
	}
	return name.GetValue()
}
