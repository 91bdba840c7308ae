package lds

import (
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/lds/internal/chainmatch"
)

// matcherSlot lets a [FilterContext] embed one without exporting a field.
type matcherSlot = chainmatch.Slot //nolint:unused // see where it is embedded

// takeMatcher removes the factory of package chainmatcher, which is no filter, and returns what it supplies.
func takeMatcher(factories map[protoreflect.FullName]Factory) chainmatch.Compiler {
	name, fc := config.TypeName(&anypb.Any{TypeUrl: chainmatch.MatcherType}), new(FilterContext)
	compile := chainmatch.CompilerIn(fc)
	*compile = chainmatch.Unlinked
	if factory := factories[name]; factory != nil {
		_, _ = factory(fc, nil) // it only fills the slot
		delete(factories, name)
	}
	return *compile
}
