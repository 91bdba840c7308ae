// Package chainmatcher lets listeners choose their filter chains by a filter_chain_matcher. The filters of package proxy include
// it. A program that has only filters of its own adds [Factory] to them; without that, such a listener has a lack.
package chainmatcher

import (
	"cmp"
	"net/netip"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match/tree"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/lds/internal/chainmatch"
)

// TypeURL is the key for [Factory] among a server's filters.
const TypeURL = chainmatch.MatcherType

// Factory returns the value for a server's filters.
func Factory() lds.Factory {
	return func(fc *lds.FilterContext, _ *anypb.Any) (lds.Filter, error) {
		*chainmatch.CompilerIn(fc) = compile
		return nil, nil
	}
}

var inputs = tree.Inputs[*chainmatch.Conn]{
	Source:       func(c *chainmatch.Conn) netip.AddrPort { return c.Source },
	DirectSource: func(c *chainmatch.Conn) netip.AddrPort { return cmp.Or(c.Direct, c.Source) },
	Destination:  func(c *chainmatch.Conn) netip.AddrPort { return c.Destination },
	ServerName:   func(c *chainmatch.Conn) string { return c.ServerName },
	Transport:    func(c *chainmatch.Conn) string { return c.Transport },
	Protocols:    func(c *chainmatch.Conn) []string { return c.Protocols },
}

// compile is a [chainmatch.Compiler]. A name that no chain has is no match.
func compile(m *xdsmatcherv3.Matcher, chains []*listenerv3.FilterChain, r config.Report) func(chainmatch.Conn) (n int, ok bool) {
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
	return func(c chainmatch.Conn) (int, bool) {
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
