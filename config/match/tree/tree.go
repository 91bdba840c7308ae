package tree

import (
	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	commonv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/matcher/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
)

// maxDepth limits how deep matchers nest. The limit on messages does not, since each trie is a message of its own.
const maxDepth = 32

const (
	xdsPackage      = "xds.type.matcher.v3."
	matchersPackage = "envoy.extensions.matching.input_matchers."
)

// Matcher returns the action for some data, and whether there is one. It suits any goroutine.
type Matcher[D, A any] func(D) (A, bool)

// ActionBuilder compiles an action. The report stands at its TypedExtensionConfig.
type ActionBuilder[A any] func(*xdscorev3.TypedExtensionConfig, config.Report) A

// New compiles m, at which the report stands. The report must judge by [match.TreeFields]. If it has a finding afterwards, the
// matcher must not decide anything.
func New[D, A any](m *xdsmatcherv3.Matcher, r config.Report, inputs Inputs[D], action ActionBuilder[A]) Matcher[D, A] {
	return builder[D, A]{Inputs: inputs, action: action}.matcher(m, r)
}

// FromEnvoy converts Envoy's older copy of the matcher message.
func FromEnvoy(m *commonv3.Matcher, r config.Report) *xdsmatcherv3.Matcher {
	return recast(m, new(xdsmatcherv3.Matcher), r)
}

// recast copies a message into one of another type that has the same wire format.
func recast[M proto.Message](from proto.Message, to M, r config.Report) M {
	wire, err := proto.Marshal(from)
	if err == nil {
		err = proto.Unmarshal(wire, to)
	}
	r.Fail("", err)
	return to
}

type builder[D, A any] struct {
	Inputs[D]
	action ActionBuilder[A]
	depth  int
}

func nothing[D, A any](D) (none A, ok bool) { return none, false }

func (b builder[D, A]) matcher(m *xdsmatcherv3.Matcher, r config.Report) Matcher[D, A] {
	if b.depth == maxDepth {
		r.Fail("", config.OverLimit("matchers are nested more than %d deep", maxDepth))
		return nothing
	}
	b.depth++
	var candidates Matcher[D, A] = nothing
	if list := m.GetMatcherList(); list != nil {
		candidates = b.list(list, r.At("matcher_list"))
	} else if tree := m.GetMatcherTree(); tree != nil {
		candidates = b.tree(tree, r.At("matcher_tree"))
	}
	if m.GetOnNoMatch() == nil {
		return candidates
	}
	otherwise := b.onMatch(m.GetOnNoMatch(), r.At("on_no_match"))
	return func(d D) (A, bool) {
		if action, ok := candidates(d); ok {
			return action, true
		}
		return otherwise(d)
	}
}

func (b builder[D, A]) onMatch(m *xdsmatcherv3.Matcher_OnMatch, r config.Report) Matcher[D, A] {
	switch {
	case m.GetMatcher() != nil:
		return b.matcher(m.GetMatcher(), r.At("matcher"))
	case m.GetAction() == nil:
		r.Invalid("", "a matcher or an action is required")
		return nothing
	}
	action := b.action(m.GetAction(), r.At("action"))
	return func(D) (A, bool) { return action, true }
}

func (b builder[D, A]) list(m *xdsmatcherv3.Matcher_MatcherList, r config.Report) Matcher[D, A] {
	type entry struct {
		holds func(D) bool
		then  Matcher[D, A]
	}
	entries := make([]entry, len(m.GetMatchers()))
	for i, field := range m.GetMatchers() {
		at := r.Index("matchers", i)
		entries[i] = entry{b.predicate(field.GetPredicate(), at.At("predicate")), b.onMatch(field.GetOnMatch(), at.At("on_match"))}
	}
	return func(d D) (none A, ok bool) {
		for _, e := range entries {
			if !e.holds(d) {
				continue
			}
			if action, ok := e.then(d); ok {
				return action, true
			}
		}
		return none, false
	}
}
