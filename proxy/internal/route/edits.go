package route

import (
	"net/http"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/stream"
)

// Edits are the header changes of every level above a route, in the order in which they apply.
type Edits struct {
	Request, Response HeaderEdits
}

// HeaderEdits are changes to one side's headers. The inner lists are shared among the routes below a level.
type HeaderEdits []stream.Edits

// editsConfig is what tables, virtual hosts, routes and weighted clusters have in common.
type editsConfig interface {
	GetRequestHeadersToAdd() []*corev3.HeaderValueOption
	GetRequestHeadersToRemove() []string
	GetResponseHeadersToAdd() []*corev3.HeaderValueOption
	GetResponseHeadersToRemove() []string
}

// with adds the edits of a more specific level, which apply last or first.
func (e Edits) with(r config.Report, cfg editsConfig, last bool) Edits {
	request := append(stream.NewRemovals(cfg.GetRequestHeadersToRemove(), r, "request_headers_to_remove"),
		stream.NewAdditions(cfg.GetRequestHeadersToAdd(), r, "request_headers_to_add")...)
	response := append(stream.NewRemovals(cfg.GetResponseHeadersToRemove(), r, "response_headers_to_remove"),
		stream.NewAdditions(cfg.GetResponseHeadersToAdd(), r, "response_headers_to_add")...)
	return Edits{e.Request.with(request, last), e.Response.with(response, last)}
}

func (es HeaderEdits) with(specific stream.Edits, last bool) HeaderEdits {
	switch {
	case len(specific) == 0:
		return es
	case last:
		return slices.Concat(es, HeaderEdits{specific})
	}
	return slices.Concat(HeaderEdits{specific}, es)
}

// Apply edits h.
func (es HeaderEdits) Apply(h http.Header, info *stream.Info) {
	for _, edits := range es {
		edits.Apply(h, info)
	}
}
