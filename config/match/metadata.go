package match

import (
	"fmt"
	"net/netip"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
)

// Value is a compiled ValueMatcher. Its argument is nil if there is no value.
type Value func(*structpb.Value) bool

// NewValue compiles m.
func NewValue(m *matcherv3.ValueMatcher, r config.Report) Value {
	switch p := m.GetMatchPattern().(type) {
	case *matcherv3.ValueMatcher_NullMatch_:
		return ofKind(func(*structpb.Value_NullValue) bool { return true })
	case *matcherv3.ValueMatcher_BoolMatch:
		return ofKind(func(v *structpb.Value_BoolValue) bool { return v.BoolValue == p.BoolMatch })
	case *matcherv3.ValueMatcher_DoubleMatch:
		return ofKind(func(v *structpb.Value_NumberValue) bool {
			if within := p.DoubleMatch.GetRange(); within != nil {
				return within.GetStart() <= v.NumberValue && v.NumberValue < within.GetEnd()
			}
			return v.NumberValue == p.DoubleMatch.GetExact()
		})
	case *matcherv3.ValueMatcher_StringMatch:
		text := NewString(p.StringMatch, r.At("string_match"))
		return ofKind(func(v *structpb.Value_StringValue) bool { return text.Match(v.StringValue) })
	case *matcherv3.ValueMatcher_PresentMatch: // as in Envoy, false matches nothing
		return func(v *structpb.Value) bool { return p.PresentMatch && v.GetKind() != nil }
	case *matcherv3.ValueMatcher_ListMatch:
		element := NewValue(p.ListMatch.GetOneOf(), r.At("list_match.one_of"))
		return func(v *structpb.Value) bool { return slices.ContainsFunc(v.GetListValue().GetValues(), element) }
	case *matcherv3.ValueMatcher_OrMatch:
		var options []Value
		for i, option := range p.OrMatch.GetValueMatchers() {
			options = append(options, NewValue(option, r.Index("or_match.value_matchers", i)))
		}
		return func(v *structpb.Value) bool {
			return slices.ContainsFunc(options, func(option Value) bool { return option(v) })
		}
	}
	r.Invalid("", "a match pattern is required")
	return func(*structpb.Value) bool { return false }
}

func ofKind[K any](test func(K) bool) Value {
	return func(v *structpb.Value) bool {
		kind, ok := v.GetKind().(K)
		return ok && test(kind)
	}
}

// Lookup returns the value at a path of keys in one namespace of metadata, or nil.
func Lookup(metadata map[string]*structpb.Struct, namespace string, path ...string) *structpb.Value {
	fields := metadata[namespace]
	var value *structpb.Value
	for _, key := range path {
		value = fields.GetFields()[key]
		fields = value.GetStructValue()
	}
	return value
}

// Metadata is a compiled MetadataMatcher.
type Metadata struct {
	namespace string
	path      []string
	value     Value
	invert    bool
}

// NewMetadata compiles m.
func NewMetadata(m *matcherv3.MetadataMatcher, r config.Report) Metadata {
	compiled := Metadata{namespace: m.GetFilter(), value: NewValue(m.GetValue(), r.At("value")), invert: m.GetInvert()}
	for _, segment := range m.GetPath() {
		compiled.path = append(compiled.path, segment.GetKey())
	}
	return compiled
}

// Match reports whether metadata, by namespace, matches.
func (m *Metadata) Match(metadata map[string]*structpb.Struct) bool {
	return m.value(Lookup(metadata, m.namespace, m.path...)) != m.invert
}

// FilterState is a compiled FilterStateMatcher.
type FilterState struct {
	// Key names the entry to give to Match.
	Key string

	text              String
	ranges            []netip.Prefix
	byAddress, invert bool
}

// NewFilterState compiles m.
func NewFilterState(m *matcherv3.FilterStateMatcher, r config.Report) FilterState {
	address := m.GetAddressMatch()
	if address == nil {
		return FilterState{Key: m.GetKey(), text: NewString(m.GetStringMatch(), r.At("string_match"))}
	}
	f := FilterState{Key: m.GetKey(), byAddress: true, invert: address.GetInvertMatch()}
	for i, c := range address.GetRanges() {
		cidr := &corev3.CidrRange{AddressPrefix: c.GetAddressPrefix(), PrefixLen: c.GetPrefixLen()}
		f.ranges = append(f.ranges, r.Index("address_match.ranges", i).CIDR(cidr))
	}
	return f
}

// Match reports whether an entry, which is nil if absent, matches. An address is a [netip.Addr] or a [netip.AddrPort].
func (f *FilterState) Match(entry fmt.Stringer) bool {
	if !f.byAddress {
		return entry != nil && f.text.Match(entry.String())
	}
	var addr netip.Addr
	switch e := entry.(type) {
	case netip.Addr:
		addr = e
	case netip.AddrPort:
		addr = e.Addr()
	default:
		return false
	}
	return slices.ContainsFunc(f.ranges, func(p netip.Prefix) bool { return p.Contains(addr) }) != f.invert
}
