// Package all lists every filter that Hearth has. Importing it links them all, with their libraries; a program that
// needs only some imports their packages.
package all

import (
	"slices"

	"github.com/hearth/hearth/lds/proxyprotocol"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/basicauth"
	"github.com/hearth/hearth/proxy/filter/buffer"
	"github.com/hearth/hearth/proxy/filter/cellog"
	"github.com/hearth/hearth/proxy/filter/compressor"
	"github.com/hearth/hearth/proxy/filter/connectionlimit"
	"github.com/hearth/hearth/proxy/filter/cors"
	"github.com/hearth/hearth/proxy/filter/decompressor"
	"github.com/hearth/hearth/proxy/filter/extauthz"
	"github.com/hearth/hearth/proxy/filter/fault"
	"github.com/hearth/hearth/proxy/filter/grpclog"
	"github.com/hearth/hearth/proxy/filter/grpcweb"
	"github.com/hearth/hearth/proxy/filter/headermutation"
	"github.com/hearth/hearth/proxy/filter/healthcheck"
	"github.com/hearth/hearth/proxy/filter/istio"
	"github.com/hearth/hearth/proxy/filter/istio/alpn"
	"github.com/hearth/hearth/proxy/filter/jwtauthn"
	"github.com/hearth/hearth/proxy/filter/localratelimit"
	"github.com/hearth/hearth/proxy/filter/matcher"
	"github.com/hearth/hearth/proxy/filter/ondemand"
	"github.com/hearth/hearth/proxy/filter/otlp"
	"github.com/hearth/hearth/proxy/filter/ratelimit"
	"github.com/hearth/hearth/proxy/filter/rbac"
	"github.com/hearth/hearth/proxy/filter/setfilterstate"
	"github.com/hearth/hearth/proxy/filter/statefulsession"
	"github.com/hearth/hearth/proxy/filter/zipkin"
)

// Filters returns the HTTP, network and listener filters, the sinks of logs and the tracers, for proxy.Options.
func Filters() []filter.Definition {
	return slices.Concat([]filter.Definition{
		alpn.Definition(),
		basicauth.Definition(),
		buffer.Definition(),
		cellog.Definition(),
		compressor.Definition(),
		connectionlimit.Definition(),
		cors.Definition(),
		decompressor.Definition(),
		extauthz.Definition(),
		extauthz.NetworkDefinition(),
		fault.Definition(),
		grpcweb.Definition(),
		headermutation.Definition(),
		healthcheck.Definition(),
		jwtauthn.Definition(),
		localratelimit.Definition(),
		localratelimit.NetworkDefinition(),
		matcher.Definition(),
		ondemand.Definition(),
		ratelimit.Definition(),
		rbac.Definition(),
		rbac.NetworkDefinition(),
		setfilterstate.Definition(),
		setfilterstate.NetworkDefinition(),
		statefulsession.Definition(),
		zipkin.Definition(),
		{TypeURLs: []string{proxyprotocol.TypeURL}, Fields: proxyprotocol.Fields, Network: proxyprotocol.Factory()},
	}, grpclog.Definitions(), istio.Definitions(), otlp.Definitions())
}
