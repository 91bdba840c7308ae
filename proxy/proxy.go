// Package proxy is a small reference data plane: Envoy's tcp_proxy, and its HTTP connection manager with the router.
// It uses only what packages lds and upstream offer to any embedder.
//
// Give the result of [Filters] to the server. Further HTTP filters are net/http middleware: see [HTTPFilter].
package proxy

import (
	"net/http"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/accesslog"
	"github.com/hearth/hearth/proxy/internal/chain"
	"github.com/hearth/hearth/proxy/internal/hcm"
	"github.com/hearth/hearth/proxy/internal/tcpproxy"
)

// Options configures [Filters]. The zero value is ready to use.
type Options struct {
	// HTTPFilters adds HTTP filters, by the type URL of their configuration ("type.googleapis.com/full.Name").
	HTTPFilters map[string]HTTPFactory
}

// HTTPFactory builds an HTTP filter for one entry of http_filters. It is called as an [lds.Factory] is, and fc.Report
// stands at that entry's typed_config. It must not call fc.Next.
type HTTPFactory func(fc *lds.FilterContext, config *anypb.Any) (HTTPFilter, error)

// Middleware wraps the rest of the HTTP filters and the router. It is called whenever a route table needs a new chain,
// possibly from several goroutines, so state that requests share belongs outside it.
//
// Its handler gets the request after normalisation and route matching; changes to it go upstream, but do not change the
// route. The handler calls next at most once, with a context derived from the request's, and does not return before
// next has. A ResponseWriter that it puts in place needs an Unwrap method (see [http.ResponseController]) for streams
// and upgrades to work. A response that breaks off unwinds through it as a panic with [http.ErrAbortHandler].
type Middleware = func(next http.Handler) http.Handler

// HTTPFilter is one configured HTTP filter.
type HTTPFilter struct {
	// Middleware serves the routes that have no configuration of their own for the filter. Nil does nothing.
	Middleware Middleware
	// ForRoute is given each entry of typed_per_filter_config that names the filter. What it returns takes the place of
	// Middleware below that entry, and the most specific entry wins. An error rejects the route table, and so does such
	// an entry if ForRoute is nil. It may be called at any time, from several goroutines.
	ForRoute func(config *anypb.Any) (Middleware, error)
}

// Filters returns the factories of tcp_proxy and the HTTP connection manager, by type URL. The caller may add its own.
func Filters(opts Options) map[string]lds.Factory {
	files := new(accesslog.Files)
	factories := map[string]chain.Factory{}
	for typeURL, factory := range opts.HTTPFilters {
		factories[typeURL] = func(fc *lds.FilterContext, config *anypb.Any) (chain.Filter, error) {
			filter, err := factory(fc, config)
			return chain.Filter(filter), err
		}
	}
	const network = "type.googleapis.com/envoy.extensions.filters.network."
	return map[string]lds.Factory{
		network + "tcp_proxy.v3.TcpProxy": func(fc *lds.FilterContext, config *anypb.Any) (lds.Filter, error) {
			fc.Report = fc.Report.With(Fields)
			return tcpproxy.New(fc, config, files), nil
		},
		network + "http_connection_manager.v3.HttpConnectionManager": func(fc *lds.FilterContext, config *anypb.Any) (lds.Filter, error) {
			fc.Report = fc.Report.With(Fields)
			return hcm.New(fc, config, factories, files), nil
		},
	}
}
