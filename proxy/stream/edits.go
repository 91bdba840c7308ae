package stream

import (
	"cmp"
	"maps"
	"net/http"
	"strings"

	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/internal/headername"
)

// Edits are changes to headers. They cannot touch the host or a pseudo-header. Lists may be joined with append.
type Edits []edit

type edit struct {
	name      string
	remove    bool
	matching  *match.String // if set, chooses the names to remove
	action    corev3.HeaderValueOption_HeaderAppendAction
	value     Format
	keepEmpty bool
}

// NewRemovals compiles a repeated field of names, in the message at which the report stands.
func NewRemovals(names []string, r config.Report, field string) Edits {
	var edits Edits
	for i, name := range names {
		edits = append(edits, edit{name: headername.Editable(name, r.Index(field, i)), remove: true})
	}
	return edits
}

// NewAdditions is [NewRemovals] for headers to add, whose values are format strings.
func NewAdditions(options []*corev3.HeaderValueOption, r config.Report, field string) Edits {
	var edits Edits
	for i, option := range options {
		edits = append(edits, newAddition(option, r.Index(field, i)))
	}
	return edits
}

// NewMutations is [NewRemovals] for mutations. Apply them with [Edits.ApplyInTurn].
func NewMutations(mutations []*mutationv3.HeaderMutation, r config.Report, field string) Edits {
	var edits Edits
	for i, m := range mutations {
		r := r.Index(field, i)
		switch action := m.GetAction().(type) {
		case *mutationv3.HeaderMutation_Remove:
			edits = append(edits, edit{name: headername.Editable(action.Remove, r.At("remove")), remove: true})
		case *mutationv3.HeaderMutation_Append:
			edits = append(edits, newAddition(action.Append, r.At("append")))
		case *mutationv3.HeaderMutation_RemoveOnMatch_:
			names := match.NewString(action.RemoveOnMatch.GetKeyMatcher(), r.At("remove_on_match.key_matcher"))
			edits = append(edits, edit{matching: &names, remove: true})
		}
	}
	return edits
}

func newAddition(option *corev3.HeaderValueOption, r config.Report) edit {
	header := option.GetHeader()
	return edit{
		name: headername.Editable(header.GetKey(), r.At("header.key")), action: config.AppendAction(option, r), keepEmpty: option.GetKeepEmptyValue(),
		value: NewHeaderFormat(cmp.Or(header.GetValue(), string(header.GetRawValue())), r.At("header.value")),
	}
}

// Apply edits h as a route does: it removes, then renders every value, and then adds them.
func (es Edits) Apply(h http.Header, info *Info) {
	if len(es) == 0 {
		return
	}
	values := make([]string, len(es))
	for i := range es {
		if e := &es[i]; e.remove {
			e.removeFrom(h)
		} else {
			values[i] = e.value.String(info)
		}
	}
	for i := range es {
		if e := &es[i]; !e.remove && (values[i] != "" || e.keepEmpty) {
			config.AddHeader(h, e.name, values[i:i+1:i+1], e.action)
		}
	}
}

// ApplyInTurn edits h so that each change sees those before it.
func (es Edits) ApplyInTurn(h http.Header, info *Info) {
	for i := range es {
		es[i:i+1].Apply(h, info)
	}
}

// Remove applies only the removals.
func (es Edits) Remove(h http.Header) {
	for i := range es {
		if es[i].remove {
			es[i].removeFrom(h)
		}
	}
}

func (e *edit) removeFrom(h http.Header) {
	if e.matching == nil {
		delete(h, e.name)
		return
	}
	maps.DeleteFunc(h, func(name string, _ []string) bool {
		return !strings.HasPrefix(name, ":") && e.matching.Match(match.Lower(name))
	})
}
