package tree

import (
	"net/netip"
	"slices"

	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	ipv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/input_matchers/ip/v3"
	metadatav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/input_matchers/metadata/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
)

// All returns a predicate that holds if each of some does.
func All[D any](predicates []func(D) bool) func(D) bool { return until(false, predicates) }

// Any returns a predicate that holds if one of some does.
func Any[D any](predicates []func(D) bool) func(D) bool { return until(true, predicates) }

// until gives the decisive result as soon as one predicate does.
func until[D any](decisive bool, predicates []func(D) bool) func(D) bool {
	if len(predicates) == 1 {
		return predicates[0]
	}
	return func(d D) bool {
		for _, p := range predicates {
			if p(d) == decisive {
				return decisive
			}
		}
		return !decisive
	}
}

// Not returns the opposite of a predicate.
func Not[D any](predicate func(D) bool) func(D) bool { return func(d D) bool { return !predicate(d) } }

func never[D any](D) bool { return false }

func (in Inputs[D]) predicate(m *xdsmatcherv3.Matcher_MatcherList_Predicate, r config.Report) func(D) bool {
	switch p := m.GetMatchType().(type) {
	case *xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_:
		return in.single(p.SinglePredicate, r.At("single_predicate"))
	case *xdsmatcherv3.Matcher_MatcherList_Predicate_AndMatcher:
		return All(in.predicates(p.AndMatcher, r.At("and_matcher")))
	case *xdsmatcherv3.Matcher_MatcherList_Predicate_OrMatcher:
		return Any(in.predicates(p.OrMatcher, r.At("or_matcher")))
	case *xdsmatcherv3.Matcher_MatcherList_Predicate_NotMatcher:
		return Not(in.predicate(p.NotMatcher, r.At("not_matcher")))
	}
	r.Invalid("", "a predicate is required")
	return never
}

func (in Inputs[D]) predicates(m *xdsmatcherv3.Matcher_MatcherList_Predicate_PredicateList, r config.Report) []func(D) bool {
	list := make([]func(D) bool, len(m.GetPredicate()))
	for i, p := range m.GetPredicate() {
		list[i] = in.predicate(p, r.Index("predicate", i))
	}
	return list
}

func (in Inputs[D]) single(m *xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate, r config.Report) func(D) bool {
	source, ok := in.input(m.GetInput(), r.At("input"))
	if !ok {
		return never
	}
	custom, at := m.GetCustomMatch().GetTypedConfig(), r.At("custom_match.typed_config")
	switch typ := config.TypeName(custom); {
	case m.GetValueMatch() != nil:
		if source.text == nil {
			break
		}
		text := match.NewString(recast(m.GetValueMatch(), new(matcherv3.StringMatcher), r), r.At("value_match"))
		return func(d D) bool {
			value, ok := source.text(d)
			return ok && text.Match(value)
		}
	case typ == matchersPackage+"ip.v3.Ip":
		if cfg := new(ipv3.Ip); at.Unpack(custom, cfg) && source.text != nil {
			return inRanges(cfg, source.address(), at)
		}
	case typ == matchersPackage+"metadata.v3.Metadata":
		if cfg := new(metadatav3.Metadata); at.Unpack(custom, cfg) && source.value != nil {
			value, invert := match.NewValue(cfg.GetValue(), at.At("value")), cfg.GetInvert()
			return func(d D) bool { return value(source.value(d)) != invert }
		}
	case typ == xdsPackage+"CelMatcher" && in.Expression != nil:
		if cfg := new(xdsmatcherv3.CelMatcher); at.Unpack(custom, cfg) && source.attributes {
			return in.Expression(cfg.GetExprMatch(), at.At("expr_match"))
		}
	default:
		r.UnsupportedExtension("custom_match", m.GetCustomMatch().GetName(), typ)
		return never
	}
	r.Invalid("input", "the matcher cannot take this input")
	return never
}

func inRanges[D any](cfg *ipv3.Ip, address func(D) netip.Addr, r config.Report) func(D) bool {
	ranges := make([]netip.Prefix, len(cfg.GetCidrRanges()))
	for i, c := range cfg.GetCidrRanges() {
		ranges[i] = r.Index("cidr_ranges", i).CIDR(c)
	}
	return func(d D) bool {
		ip := address(d)
		return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(ip) })
	}
}
