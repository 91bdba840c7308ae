package chain

import (
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
)

// maxNesting is how deep filters may wrap each other.
const maxNesting = 8

// Builder makes the filters of one connection manager.
type Builder struct {
	Context      *lds.FilterContext
	StatPrefix   string
	HeaderLimits filter.HeaderLimits
	Definitions  map[string]*filter.Definition // by type URL

	// LevelFields collects the rules of the filters that read fields of a route table.
	LevelFields []*config.Fields

	depth int
}

// build returns nil if nobody implements the filter or the operator skips it; that is then judged, and inert says that
// it is optional or disabled. The report stands at the entry, and field names its configuration there.
func (b *Builder) build(r config.Report, field, name string, typed *anypb.Any, inert bool) *filter.Filter {
	def := b.Definitions[config.TypeURL(typed)]
	if def == nil || r.Skipped(name) {
		r.Skip(name, r.Unwrap(typed), inert)
		return nil
	}
	fc := b.Context
	outer := fc.Report
	defer func() { fc.Report = outer }()
	fc.Report = judgedBy(def, r.At(field))
	if def.Denies {
		fc.GuardBy(name, typed)
	}
	var built *filter.Filter
	if typed := fc.Report.Unwrap(typed); typed != nil {
		built = def.Build(&filter.Context{FilterContext: fc, Name: name, StatPrefix: b.StatPrefix, HeaderLimits: b.HeaderLimits, Nested: b.nested}, typed)
	}
	if built == nil {
		return new(filter.Filter)
	}
	if built.ReadsLevels && def.Fields != nil {
		b.LevelFields = append(b.LevelFields, def.Fields)
	}
	return inherit(def, *built, built)
}

func (b *Builder) nested(r config.Report, name string, typed *anypb.Any) *filter.Filter {
	if b.depth == maxNesting {
		r.Fail("", config.OverLimit("filters are nested more than %d deep", maxNesting))
		return nil
	}
	b.depth++
	defer func() { b.depth-- }()
	return b.build(r, "", name, typed, false)
}

func judgedBy(def *filter.Definition, r config.Report) config.Report {
	if def.Fields == nil {
		return r
	}
	return r.With(def.Fields)
}

// inherit completes a filter that was made at or below above. Its PerRoute gets the definition's field rules, and passes
// itself on to each result that has none.
func inherit(def *filter.Definition, f filter.Filter, above *filter.Filter) *filter.Filter {
	own := f
	if own.PerRoute == nil {
		own.PerRoute = above.PerRoute
	}
	own.ReadsLevels = above.ReadsLevels && own.PerRoute != nil
	f.ReadsLevels = own.ReadsLevels
	if own.PerRoute != nil {
		f.PerRoute = func(r config.Report, typed *anypb.Any, level filter.Level) *filter.Filter {
			below := own.PerRoute(judgedBy(def, r), typed, level)
			if below == nil {
				return nil
			}
			return inherit(def, *below, &own)
		}
	}
	return &f
}
