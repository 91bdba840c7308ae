package filter

import (
	"net/http"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/stream"
)

// Definition describes one kind of filter. It has one of Build, Network, LogSink, LogFilter and Tracer.
type Definition struct {
	// TypeURLs name the filter's configuration, as "type.googleapis.com/full.Name". Per-route configuration finds its
	// filter by name, so its types are not listed.
	TypeURLs []string
	// Fields judges that configuration and the per-route one. Every report that the filter is given has these rules.
	Fields *config.Fields
	// Denies says that the filter can keep clients out. A filter chain that is waiting to get it is closed when its
	// deadline passes, and skipping it is a warning.
	Denies bool
	// KeepsNothing promises that the filter's hooks, LogSink, LogFilter and Operators leave no reference behind to an exchange,
	// its Info, request or response, their headers and lists of values, the maps of its metadata and filter state, or the
	// Struct of a namespace in that metadata. Those can then serve later requests. Strings, the values within a namespace and
	// the entries of the filter state may be kept.
	KeepsNothing bool
	// Build makes an HTTP filter. It is called as an [lds.Factory] is, and must not call Next. It says what is wrong
	// through ctx.Report, which stands at the typed_config. A nil filter does nothing.
	Build func(ctx *Context, config *anypb.Any) *Filter
	// Network makes a network filter.
	Network lds.Factory

	// LogSink makes the place to which an access log's entries go. Its result is called on the goroutine of each request or
	// connection that has ended. That must not block, nor keep the Info.
	LogSink func(ctx *TelemetryContext, config *anypb.Any) func(*stream.Info)
	// LogFilter makes an access log's extension_filter. Its result may use the Info only during the call.
	LogFilter func(ctx *TelemetryContext, config *anypb.Any) func(*stream.Info) bool
	// Tracer makes the provider of a connection manager's tracing. The empty type URL stands for tracing that names none.
	Tracer func(ctx *TelemetryContext, config *anypb.Any) *Tracer
	// Operators adds to those of logs and custom tags. It may go with LogSink, LogFilter or Tracer, or stand alone.
	Operators func(fc *lds.FilterContext) stream.Operators
}

// TypeURLs returns the type URLs of messages, which may be nil pointers.
func TypeURLs(messages ...proto.Message) []string {
	urls := make([]string, len(messages))
	for i, m := range messages {
		urls[i] = "type.googleapis.com/" + string(proto.MessageName(m))
	}
	return urls
}

// Context is what Build may ask of the server and the connection manager.
type Context struct {
	*lds.FilterContext
	// Name is the filter's name in http_filters.
	Name string
	// StatPrefix is the connection manager's.
	StatPrefix string
	// HeaderLimits are the connection manager's, for a request.
	HeaderLimits HeaderLimits
	// Nested builds a filter that this one wraps, whose hooks and PerRoute it then calls from its own. The report stands
	// at config. The result is nil if that filter does nothing, is skipped or was rejected.
	Nested func(r config.Report, name string, config *anypb.Any) *Filter
}

// HeaderLimits bound the headers of a message: how many fields, and how many bytes of names and values.
type HeaderLimits struct{ Fields, Bytes int }

// Hooks are what a filter does to an exchange. Any may be nil.
type Hooks struct {
	// Request sees the request before the router, and may change it. It returns nil to let it go on.
	Request func(*Exchange) *Reply
	// Response sees the head of the response, and may change it. If it replaces the body, the new one must close the old,
	// and ContentLength and the Content-Length header must be made to fit. A response that is complete has the body
	// [http.NoBody], and so has one that opens a tunnel. Trailer is set by the time that the body returns io.EOF.
	Response func(*Exchange, *http.Response)
	// End is called when the exchange is over, however it ended.
	End func(*Exchange)
	// Explain takes the place of all three in a dry run. It changes the exchange as Request would, but must not send, count,
	// store or wait. Without it, a filter that has a Request hook is shown as not tried.
	Explain func(*Exchange) Verdict
}

// Filter is a configured HTTP filter, as it stands at some level of a route table.
type Filter struct {
	Hooks
	// PerRoute returns the filter for the routes below a level whose typed_per_filter_config names it, or nil to leave it
	// as it is. The report stands at that entry. If the result has no PerRoute, this one serves the deeper levels too, so
	// the most specific configuration wins; a filter that merges levels returns a PerRoute that knows those above.
	//
	// It may be called at any time, from several goroutines, and must not block. Without it, such an entry is rejected.
	PerRoute func(r config.Report, config *anypb.Any, level Level) *Filter
	// ReadsLevels has PerRoute called also for each level that has Cors or RateLimits but no entry for the filter. Then
	// config is nil, and the report stands at the level.
	ReadsLevels bool
	// FetchesRoutes makes a request that has no route ask for its virtual host, or its scope's table, before any hook runs.
	FetchesRoutes bool
}

// LevelKind is the depth of a [Level].
type LevelKind uint8

// The levels of a route table, from the least specific to the most.
const (
	RouteTable LevelKind = iota
	VirtualHost
	Route
	WeightedCluster
)

// Level is a part of a route table, with the fields of it that only filters read. Those are not inherited. A filter
// that reads them lists them, and all that is inside them, in its definition's Fields.
type Level struct {
	Kind LevelKind
	// Cors is the deprecated field of a virtual host, or of a route's action.
	Cors *routev3.CorsPolicy
	// RateLimits are those of a virtual host, or of a route's action.
	RateLimits []*routev3.RateLimit
	// IncludeHostRateLimits is the action's include_vh_rate_limits.
	IncludeHostRateLimits bool
}
