// Package proxy is a small reference data plane: Envoy's tcp_proxy, and its HTTP connection manager with the router.
// It uses only what packages lds and upstream offer to any embedder.
//
// Give the result of [Filters] to the server. It has the router, the health check filter and Istio's ALPN override. Further
// filters are values of [filter.Definition], such as those of package filter/all, or net/http middleware: see [HTTPFilter].
package proxy

import (
	"context"
	"net"
	"net/http"
	"strings"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/lds/chainmatcher"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/healthcheck"
	"github.com/hearth/hearth/proxy/filter/istio/alpn"
	"github.com/hearth/hearth/proxy/internal/accesslog"
	"github.com/hearth/hearth/proxy/internal/hcm"
	"github.com/hearth/hearth/proxy/internal/middleware"
	"github.com/hearth/hearth/proxy/internal/router"
	"github.com/hearth/hearth/proxy/internal/tcpproxy"
	"github.com/hearth/hearth/proxy/internal/telemetry"
)

// Options configures [Filters]. The zero value is ready to use.
type Options struct {
	// Filters adds HTTP and network filters, the sinks and filters of access logs, and tracers.
	Filters []filter.Definition
	// HTTPFilters adds HTTP filters that are middleware, by the type URL of their configuration ("type.googleapis.com/full.Name").
	HTTPFilters map[string]HTTPFactory
	// Handlers take the place of clusters, by name: a request that a route sends to one is answered in this process, after
	// the filters and the route's edits, and within its timeout. The request's TLS is the client's, and its RemoteAddr the
	// trusted client address. The server waits for a handler to return, so it must heed the request's context.
	Handlers map[string]http.Handler
	// Acceptors take the place of clusters for tcp_proxy, by name. One returns the proxy's end of a connection for a client,
	// which it must not read or write itself. Unless that end is a socket, it needs the methods CloseWrite() error and Abort().
	Acceptors map[string]func(ctx context.Context, client *lds.Conn) (net.Conn, error)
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

// Filters returns the factories of tcp_proxy, the HTTP connection manager and the network filters in opts, by type URL. The
// caller may add its own.
func Filters(opts Options) map[string]lds.Factory {
	const network = "type.googleapis.com/envoy.extensions.filters.network."
	shared := router.Options{Filters: map[string]*filter.Definition{}, Handlers: opts.Handlers, Telemetry: new(telemetry.Extensions)}
	factories := map[string]lds.Factory{
		chainmatcher.TypeURL: chainmatcher.Factory(),
		lds.AccessLogType:    accesslog.Listener(shared.Telemetry),
		network + "tcp_proxy.v3.TcpProxy": judged(Fields, func(fc *lds.FilterContext, config *anypb.Any) (lds.Filter, error) {
			return tcpproxy.New(fc, config, shared.Telemetry, opts.Acceptors), nil
		}),
		network + "http_connection_manager.v3.HttpConnectionManager": judged(Fields, func(fc *lds.FilterContext, config *anypb.Any) (lds.Filter, error) {
			return hcm.New(fc, config, shared), nil
		}),
	}
	for _, def := range opts.definitions() {
		if def.Build == nil && def.Network == nil {
			shared.Telemetry.Add(&def)
			continue
		}
		for _, typeURL := range def.TypeURLs {
			if def.Network == nil {
				shared.Filters[typeURL] = &def
				continue
			}
			factories[typeURL] = judged(def.Fields, func(fc *lds.FilterContext, config *anypb.Any) (lds.Filter, error) {
				if def.Denies {
					fc.GuardBy(typeURL[strings.LastIndexByte(typeURL, '/')+1:], config)
				}
				return def.Network(fc, config)
			})
		}
	}
	return factories
}

// definitions lists every filter. Of two with one type, the later counts.
func (o Options) definitions() []filter.Definition {
	defs := append([]filter.Definition{healthcheck.Definition(), alpn.Definition()}, o.Filters...)
	for typeURL, factory := range o.HTTPFilters {
		// Nothing says what a middleware does, so it is taken for one that can deny.
		defs = append(defs, filter.Definition{TypeURLs: []string{typeURL}, Denies: true, Build: func(ctx *filter.Context, config *anypb.Any) *filter.Filter {
			built, err := factory(ctx.FilterContext, config)
			ctx.Report.Fail("", err)
			return middleware.New(ctx, built.Middleware, built.ForRoute)
		}})
	}
	return defs
}

// judged gives a factory's report more rules, if there are any.
func judged(fields *config.Fields, factory lds.Factory) lds.Factory {
	return func(fc *lds.FilterContext, config *anypb.Any) (lds.Filter, error) {
		if fields != nil {
			fc.Report = fc.Report.With(fields)
		}
		return factory(fc, config)
	}
}
