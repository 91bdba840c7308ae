package upstream

import (
	"context"
	"net"
	"net/http"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
)

// Cluster is a handle that follows one cluster name through updates and removal. It is safe for concurrent use.
type Cluster struct{}

// Name returns the cluster's name.
func (c *Cluster) Name() string { panic("not built") }

// Exists reports whether a warm cluster has the name at present.
func (c *Cluster) Exists() bool { panic("not built") }

// Pick chooses a host. The caller ends the pick with exactly one call of its Done, Dial or RoundTrip.
func (c *Cluster) Pick(h Hint) (Pick, error) { panic("not built") }

// PickFor is Pick for an HTTP request, whose header an ORIGINAL_DST cluster may read (use_http_header).
func (c *Cluster) PickFor(req *http.Request, h Hint) (Pick, error) { panic("not built") }

// Dial picks a host with the context's hint and connects to it. See [Pick.Dial].
func (c *Cluster) Dial(ctx context.Context) (net.Conn, error) { panic("not built") }

// RoundTrip picks a host with the hint in the request's context and sends the request. See [Pick.RoundTrip].
func (c *Cluster) RoundTrip(req *http.Request) (*http.Response, error) { panic("not built") }

// HashPolicy returns the cluster's own hash policy, which replaces a route's, or nil. The slice is the same until the
// cluster is replaced, and must not be changed.
func (c *Cluster) HashPolicy() []*routev3.RouteAction_HashPolicy { panic("not built") }

// Hosts lists the cluster's hosts as they are now.
func (c *Cluster) Hosts() []HostStatus { panic("not built") }

// Changed returns a channel that is closed at the next change of the cluster's hosts or their health. Call it before Hosts.
func (c *Cluster) Changed() <-chan struct{} { panic("not built") }

// BeginRetry admits one retry against max_retries or the retry budget, or fails with [ErrOverflow].
func (c *Cluster) BeginRetry(h Hint) (Retry, error) { panic("not built") }

// RetriesExhausted counts a request that would have been retried, had it any attempts left.
func (c *Cluster) RetriesExhausted() { panic("not built") }

// Retry is an admitted retry.
type Retry struct{}

// Done ends the retry, once its attempt has a result. The zero Retry does nothing.
func (r Retry) Done(succeeded bool) { panic("not built") }

// Host is one endpoint of a cluster. The pointer stays the same for as long as the endpoint stays.
type Host struct{}

// Addr returns the network ("tcp" or "unix") and address to dial.
func (h *Host) Addr() net.Addr { panic("not built") }

// Hostname returns the endpoint's hostname, or the DNS name that it came from. It may be empty.
func (h *Host) Hostname() string { panic("not built") }

// HostStatus describes a host at one moment.
type HostStatus struct {
	Host *Host
}

// Pick is a chosen host, with one request or connection counted as active on it.
type Pick struct{}

// Host returns the chosen host.
func (p Pick) Host() *Host { panic("not built") }

// Priority returns the priority from which the host was taken.
func (p Pick) Priority() int { panic("not built") }

// Done ends a pick whose caller used a transport of its own.
func (p Pick) Done(r Result) { panic("not built") }

// Dial connects to the host through the cluster's transport socket, within max_connections. The pick ends when that
// fails or the connection is closed. The connection has CloseWrite, and io.Copy splices to and from a plaintext one.
func (p Pick) Dial(ctx context.Context, h Hint) (net.Conn, error) { panic("not built") }

// RoundTrip sends the request over the host's pooled connections. The URL gives only the path and the Host header; the
// cluster decides on TLS and the HTTP version (req.ProtoMajor does under use_downstream_protocol_config). The pick
// ends when that fails or the response's body is drained or closed. The body of a 101 response is an io.ReadWriteCloser.
func (p Pick) RoundTrip(req *http.Request, h Hint) (*http.Response, error) { panic("not built") }

// Result is how a request went. The zero value is a success.
type Result struct {
	// Status is the response's HTTP status, or 0 if there is none.
	Status int
	// Err is why no response came. A timeout and a cancellation are told from other failures with errors.Is.
	Err error
}
