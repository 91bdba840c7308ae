package proxytest

import (
	"slices"

	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/hearth/hearth/proxy/filter"
)

// Probe adds a last filter, which shows a test each exchange that the others have let through. Call it once at most.
func (s *Setup) Probe(see func(*filter.Exchange)) {
	urls := filter.TypeURLs(new(emptypb.Empty))
	hooks := filter.Hooks{Request: func(x *filter.Exchange) *filter.Reply {
		see(x)
		return nil
	}}
	s.Definitions = append(slices.Clip(s.Definitions), filter.Definition{
		TypeURLs: urls, Build: func(*filter.Context, *anypb.Any) *filter.Filter { return &filter.Filter{Hooks: hooks} },
	})
	s.Filters = List(s.Filters, `{name: probe, typed_config: {"@type": `+urls[0]+`}}`)
}
