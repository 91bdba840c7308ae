// Package stream describes one request or proxied connection, and renders Envoy's format strings from it.
//
// [Info] is Envoy's StreamInfo: what filters, routes and access logs read, and what they add to. [Format] is a format
// string, [Template] a text or JSON document of them, and [Edits] a list of changes to headers.
package stream

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/urlpath"
	"github.com/hearth/hearth/upstream"
)

// Info is what is known so far about a request, or about a connection. It is for one goroutine.
type Info struct {
	// Peer is the client's connection. It is never nil.
	Peer *Peer
	// Client is the trusted client address: the peer's, or one that a trusted hop has named, with port 0.
	Client netip.AddrPort
	// Start is when the request or connection began.
	Start time.Time

	// Request is nil for a connection. It has the form that a server's handler gets, and changes to it go upstream.
	// Read its path with [Info.Head], and change it with [Info.SetPath] or through its URL.
	Request *http.Request
	// Protocol is "HTTP/1.0", "HTTP/1.1" or "HTTP/2", and Scheme is "http" or "https". A connection has neither.
	Protocol, Scheme string
	// Internal says that the client may steer the router with x-envoy headers.
	Internal bool
	// HealthCheck marks a request from a load balancer's health checker.
	HealthCheck bool

	// Metadata is the dynamic metadata, by namespace. A request does not inherit that of its connection.
	Metadata map[string]*structpb.Struct
	// State is the filter state. Read it with [Info.FilterState], which also finds that of the connection.
	State map[string]fmt.Stringer

	// Route is nil if none has matched.
	Route *Route
	// Cluster is where the route leads, or nil. A filter may change it.
	Cluster *upstream.Cluster
	// Host is that of the latest attempt, or nil.
	Host *upstream.Host
	// HostConn is the connection to that host, or nil if there was none. Others may be using it: only look at it.
	HostConn net.Conn
	// Attempts counts the hosts that were tried.
	Attempts int
	// UpstreamProtocol is that of the host's response.
	UpstreamProtocol string
	// UpstreamError is why the latest connection to a host could not be made.
	UpstreamError error

	// Status is the response's, or 0.
	Status int
	// Response and Trailer are the response's headers and trailers, once they are known.
	Response, Trailer http.Header
	// Details says why the status is what it is, such as "via_upstream", or why a connection got no filter chain.
	Details string
	// Termination says why a filter has ended a connection.
	Termination string
	// DownstreamError is why a connection failed before its first network filter, as in a handshake.
	DownstreamError error
	// Flags are the response flags. Add one with [Info.Flag].
	Flags []Flag
	// LocalReply is the text of a reply that the proxy has made itself.
	LocalReply string

	// Received and Sent count the bytes of the bodies, or of a connection. They are set at the end.
	Received, Sent int64
	// These count from Start, and are 0 until then: the end of the request, the head of the host's response, and the end.
	RequestDuration, ResponseDuration, Duration time.Duration

	// Trace is empty unless the connection manager has a tracer.
	Trace Trace

	head  match.Head
	notes *notes // nil until a map is made
}

// Trace is a request's place in a trace.
type Trace struct {
	// ID is the trace's, in hexadecimal. Span is the ID of the request's span, or empty if the request is not sampled.
	ID, Span string
	// Forced says that an internal caller has asked for the trace, with x-envoy-force-trace.
	Forced bool
}

// Route is what filters and logs may know of a route. It is shared, and must not be changed.
type Route struct {
	Name, VirtualHost string
	// Metadata is the route's, and HostMetadata its virtual host's. Either may be nil.
	Metadata, HostMetadata *corev3.Metadata
	// BufferLimit is how many bytes of a request's body may be kept in memory.
	BufferLimit int64
	// IgnoresPathParameters says that the route was matched without the ";parameters" of the path's segments.
	IgnoresPathParameters bool
}

// NewInfo describes a connection, for a network filter. It shares the maps that conn has.
func NewInfo(conn *lds.Conn) *Info {
	peer := NewPeer(conn)
	return &Info{Peer: peer, Client: peer.Remote, Start: time.Now(), Metadata: peer.Metadata, State: peer.State}
}

// Head returns the request's head as it now stands, for matchers. Changing anything but its Header has no effect. That
// of a connection is empty.
func (i *Info) Head() *match.Head {
	if r := i.Request; r != nil {
		i.head = match.Head{Method: r.Method, Scheme: i.Scheme, Host: r.Host, Header: r.Header}
		if r.Method != http.MethodConnect {
			i.head.Path = httpio.Target(r)
		}
	}
	return &i.head
}

// SetPath replaces the request's path and query, which go upstream byte for byte. Only what would break the request line
// is escaped, and a missing first slash is added.
func (i *Info) SetPath(target string) { httpio.SetTarget(i.Request, urlpath.Sendable(target)) }

// RoutedPath returns the request's path as routes see it: without the query, and without parameters if the route table
// ignores those. A filter that guards paths must judge this one, or a client could reach a route past it.
func (i *Info) RoutedPath() string {
	path, _ := urlpath.Split(i.Head().Path)
	if i.Route != nil && i.Route.IgnoresPathParameters {
		return urlpath.WithoutParameters(path)
	}
	return path
}

// RequestNumber returns the number with which x-request-id begins. Sampling by it makes all proxies choose alike.
func (i *Info) RequestNumber() (n uint64, ok bool) {
	if i.Request == nil {
		return 0, false
	}
	ids := i.Request.Header["X-Request-Id"]
	if len(ids) == 0 || len(ids[0]) < 8 || strings.Trim(ids[0][:8], "0123456789abcdefABCDEF") != "" {
		return 0, false
	}
	n, err := strconv.ParseUint(ids[0][:8], 16, 32)
	return n, err == nil
}

// LogType is the occasion of an entry in an access log, which is always an end.
func (i *Info) LogType() datav3.AccessLogType {
	if i.Request == nil {
		return datav3.AccessLogType_TcpConnectionEnd
	}
	return datav3.AccessLogType_DownstreamEnd
}

// FilterState returns an entry of the request's filter state, or else of its connection's, or nil.
func (i *Info) FilterState(key string) fmt.Stringer {
	if entry := i.State[key]; entry != nil {
		return entry
	}
	return i.Peer.State[key]
}

// Hashable returns the text of an entry of the filter state, if that is a [HashableText].
func (i *Info) Hashable(key string) (string, bool) {
	text, ok := i.FilterState(key).(HashableText)
	return string(text), ok
}

// Text is an entry of filter state that is a string.
type Text string

// String returns the text.
func (t Text) String() string { return string(t) }

// HashableText is a [Text] on which a hash policy may hash, like Envoy's envoy.hashable_string.
type HashableText string

// String returns the text.
func (t HashableText) String() string { return string(t) }
