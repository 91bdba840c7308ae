package route

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/stream"
)

// Edits are the header changes of every level above a route, in the order in which they apply.
type Edits struct {
	Request, Response HeaderEdits
}

// HeaderEdits are changes to one side's headers. The inner lists are shared among the routes below a level.
type HeaderEdits [][]edit

type edit struct {
	name      string
	remove    bool
	action    corev3.HeaderValueOption_HeaderAppendAction
	value     stream.Format
	keepEmpty bool
}

// levelConfig is what tables, virtual hosts, routes and weighted clusters have in common.
type levelConfig interface {
	GetRequestHeadersToAdd() []*corev3.HeaderValueOption
	GetRequestHeadersToRemove() []string
	GetResponseHeadersToAdd() []*corev3.HeaderValueOption
	GetResponseHeadersToRemove() []string
	GetTypedPerFilterConfig() map[string]*anypb.Any
}

// below adds the header edits and filter configuration of a more specific level.
func (l level) below(r lds.Report, cfg levelConfig) level {
	l.env.Chain = l.env.Chain.With(r, cfg.GetTypedPerFilterConfig())
	request := newEdits(r, "request", cfg.GetRequestHeadersToRemove(), cfg.GetRequestHeadersToAdd())
	response := newEdits(r, "response", cfg.GetResponseHeadersToRemove(), cfg.GetResponseHeadersToAdd())
	l.edits = Edits{l.edits.Request.with(request, l.specificWins), l.edits.Response.with(response, l.specificWins)}
	return l
}

func (es HeaderEdits) with(specific []edit, last bool) HeaderEdits {
	switch {
	case len(specific) == 0:
		return es
	case last:
		return slices.Concat(es, HeaderEdits{specific})
	}
	return slices.Concat(HeaderEdits{specific}, es)
}

func newEdits(r lds.Report, side string, remove []string, add []*corev3.HeaderValueOption) []edit {
	var edits []edit
	for i, name := range remove {
		edits = append(edits, edit{name: editableName(r.Index(side+"_headers_to_remove", i), name), remove: true})
	}
	for i, option := range add {
		r := r.Index(side+"_headers_to_add", i)
		header := option.GetHeader()
		e := edit{name: editableName(r.At("header.key"), header.GetKey()), action: option.GetAppendAction(), keepEmpty: option.GetKeepEmptyValue()}
		if legacy := option.GetAppend(); legacy != nil {
			if e.action != corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD {
				r.Fail("append", fmt.Errorf("cannot be set together with append_action %v", e.action))
			} else if !legacy.GetValue() {
				e.action = corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD
			}
		}
		e.value = headerFormat(r.At("header.value"), cmp.Or(header.GetValue(), string(header.GetRawValue())))
		edits = append(edits, e)
	}
	return edits
}

func editableName(r lds.Report, name string) string {
	if !httpguts.ValidHeaderFieldName(name) || strings.EqualFold(name, "host") {
		r.Fail("", fmt.Errorf("%q is not a header that may be edited", name))
	}
	return http.CanonicalHeaderKey(name)
}

// headerFormat rejects an operator that is not implemented, because whoever reads the header may rely on it.
func headerFormat(r lds.Report, text string) stream.Format {
	if !httpguts.ValidHeaderFieldValue(text) {
		r.Fail("", fmt.Errorf("%q is not a valid header value", text))
	}
	format, err := stream.ParseFormat(text)
	r.Fail("", err)
	for _, name := range format.Unknown {
		r.Unsupported("", "the operator %"+name+"%")
	}
	return format
}

// Apply edits h. Within a level, every value is rendered before any is added, as in Envoy.
func (es HeaderEdits) Apply(h http.Header, info *stream.Info) {
	for _, edits := range es {
		values := make([]string, len(edits))
		for i, e := range edits {
			if e.remove {
				delete(h, e.name)
			} else {
				values[i] = e.value.String(info)
			}
		}
		for i, e := range edits {
			if !e.remove && (values[i] != "" || e.keepEmpty) {
				e.add(h, values[i:i+1:i+1])
			}
		}
	}
}

func (e edit) add(h http.Header, value []string) {
	old := h[e.name]
	switch present := len(old) > 0; {
	case present && e.action == corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD:
		h[e.name] = slices.Concat(old, value)
	case present && e.action == corev3.HeaderValueOption_ADD_IF_ABSENT:
	case !present && e.action == corev3.HeaderValueOption_OVERWRITE_IF_EXISTS:
	default:
		h[e.name] = value
	}
}
