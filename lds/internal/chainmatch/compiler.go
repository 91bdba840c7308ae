package chainmatch

import (
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"github.com/hearth/hearth/config"
)

// MatcherType is the key, among a server's filters, of the factory that supplies a [Compiler].
const MatcherType = "type.googleapis.com/xds.type.matcher.v3.Matcher"

// Compiler makes a function like [Table.Find] of a filter_chain_matcher. The report stands at the listener.
type Compiler func(*xdsmatcherv3.Matcher, []*listenerv3.FilterChain, config.Report) func(Conn) (n int, ok bool)

// Unlinked is the [Compiler] of a program that has none.
func Unlinked(_ *xdsmatcherv3.Matcher, _ []*listenerv3.FilterChain, r config.Report) func(Conn) (int, bool) {
	r.Unsupported("filter_chain_matcher", "a matcher in a program that does not link it; "+
		"import github.com/hearth/hearth/lds/chainmatcher, and put its Factory() in server.Options.Filters")
	return func(Conn) (int, bool) { return 0, false }
}

// Slot is embedded in a factory's context, for package chainmatcher to fill. It has no exported field or method.
type Slot struct{ compile Compiler }

func (s *Slot) compiler() *Compiler { return &s.compile }

// CompilerIn returns the place in a context that embeds a [Slot].
func CompilerIn(context interface{ compiler() *Compiler }) *Compiler { return context.compiler() }
