// Package headermutation is Envoy's header_mutation filter, which edits a request's headers and query, and a response's
// headers and trailers.
package headermutation

import (
	"bytes"
	"net/http"
	"slices"

	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/transform"
	"github.com/hearth/hearth/proxy/stream"
)

var fields = &config.Fields{Include: []*config.Fields{stream.Fields}, Rules: []config.Rule{
	{Message: "envoy.extensions.filters.http.header_mutation.v3.HeaderMutation", Works: "mutations most_specific_header_mutations_wins"},
	{Message: "envoy.extensions.filters.http.header_mutation.v3.HeaderMutationPerRoute", Works: "mutations"},
	{
		Message: "envoy.extensions.filters.http.header_mutation.v3.Mutations",
		Works:   "request_mutations query_parameter_mutations response_mutations response_trailers_mutations",
	},
	{Message: "envoy.config.core.v3.KeyValueMutation", Works: "append remove"},
	{Message: "envoy.config.core.v3.KeyValueAppend", Works: "record action"},
	{Message: "envoy.config.core.v3.KeyValuePair", Works: "key value"},
}}

// Definition returns the filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(mutationv3.HeaderMutation)), Fields: fields, KeepsNothing: true, Build: build}
}

// mutations are applied in order.
type mutations struct {
	request, response, trailers stream.Edits
	query                       []queryEdit
}

func newMutations(cfg *mutationv3.Mutations, r config.Report) mutations {
	m := mutations{
		request:  stream.NewMutations(cfg.GetRequestMutations(), r, "request_mutations"),
		response: stream.NewMutations(cfg.GetResponseMutations(), r, "response_mutations"),
		trailers: stream.NewMutations(cfg.GetResponseTrailersMutations(), r, "response_trailers_mutations"),
	}
	for i, edit := range cfg.GetQueryParameterMutations() {
		m.query = append(m.query, newQueryEdit(edit, r.Index("query_parameter_mutations", i)))
	}
	return m
}

func (m mutations) then(next mutations) mutations {
	return mutations{
		slices.Concat(m.request, next.request), slices.Concat(m.response, next.response), slices.Concat(m.trailers, next.trailers),
		slices.Concat(m.query, next.query),
	}
}

// level is the filter at one level of a route table. Its own mutations come first, and then those of every level.
type level struct {
	own, routed  mutations
	specificLast bool
}

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	cfg := new(mutationv3.HeaderMutation)
	if !ctx.Report.Unpack(typed, cfg) {
		return nil
	}
	return level{own: newMutations(cfg.GetMutations(), ctx.Report.At("mutations")), specificLast: cfg.GetMostSpecificHeaderMutationsWins()}.filter()
}

func (l level) below(r config.Report, typed *anypb.Any, _ filter.Level) *filter.Filter {
	cfg := new(mutationv3.HeaderMutationPerRoute)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	if m := newMutations(cfg.GetMutations(), r.At("mutations")); l.specificLast {
		l.routed = l.routed.then(m)
	} else {
		l.routed = m.then(l.routed)
	}
	return l.filter()
}

func (l level) filter() *filter.Filter {
	m, f := l.own.then(l.routed), &filter.Filter{PerRoute: l.below}
	if len(m.request)+len(m.query) > 0 {
		f.Request, f.Explain = m.editRequest, filter.Edits(m.editRequest)
	}
	if len(m.response)+len(m.trailers) > 0 {
		f.Response = m.editResponse
	}
	return f
}

func (m *mutations) editRequest(x *filter.Exchange) *filter.Reply {
	m.request.ApplyInTurn(x.Request.Header, &x.Info)
	if x.Request.Method != http.MethodConnect {
		for _, edit := range m.query {
			edit.apply(&x.Info)
		}
	}
	return nil
}

func (m *mutations) editResponse(x *filter.Exchange, resp *http.Response) {
	m.response.ApplyInTurn(resp.Header, &x.Info)
	if len(m.trailers) == 0 || resp.Body == http.NoBody {
		return
	}
	resp.Body = transform.Body(resp.Body, func(out *bytes.Buffer, piece []byte, last bool) error {
		if last && len(resp.Trailer) > 0 {
			m.trailers.ApplyInTurn(resp.Trailer, &x.Info)
		}
		out.Write(piece)
		return nil
	})
}
