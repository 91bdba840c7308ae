// Package stream describes one request or proxied connection, and renders Envoy's format strings from it.
package stream

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/upstream"
)

// Peer is the client's connection. It does not change.
type Peer struct {
	// Downstream holds the two ends, which are invalid on a unix socket. Local is the original destination, if known.
	upstream.Downstream
	OriginalDst netip.AddrPort
	RemoteIP    string // Remote's address as text; empty on a unix socket
	ServerName  string
	TLS         *tls.ConnectionState
}

// NewPeer describes conn.
func NewPeer(conn *lds.Conn) *Peer {
	p := &Peer{OriginalDst: conn.OriginalDst, ServerName: conn.ServerName, TLS: conn.TLS}
	p.Remote, p.Local = addrPort(conn.RemoteAddr()), addrPort(conn.LocalAddr())
	if p.OriginalDst.IsValid() {
		p.Local = p.OriginalDst
	}
	if p.Remote.IsValid() {
		p.RemoteIP = p.Remote.Addr().String()
	}
	return p
}

func addrPort(addr net.Addr) netip.AddrPort {
	tcp, ok := addr.(*net.TCPAddr)
	if !ok {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap().WithZone(""), tcp.AddrPort().Port())
}

// Hint returns what a cluster may want to know about the connection.
func (p *Peer) Hint() upstream.Hint {
	return upstream.Hint{OriginalDst: p.OriginalDst, Downstream: &p.Downstream}
}

// Head is the head of a request, or with Header alone, of a response.
type Head struct {
	Method, Scheme, Host string
	Path                 string // as on the wire, with the query
	Header               http.Header
}

// Name is the name of a header or pseudo-header, ready for [Head.Get].
type Name string

// NewName prepares a name from configuration.
func NewName(name string) Name {
	switch name = strings.ToLower(name); {
	case name == "host":
		return ":authority"
	case strings.HasPrefix(name, ":"):
		return Name(name)
	}
	return Name(http.CanonicalHeaderKey(name))
}

// Get returns a header's values, joined with commas, and whether it is present.
func (h *Head) Get(name Name) (string, bool) {
	switch name {
	case ":method":
		return h.Method, h.Method != ""
	case ":scheme":
		return h.Scheme, h.Scheme != ""
	case ":authority":
		return h.Host, h.Host != ""
	case ":path":
		return h.Path, h.Path != ""
	}
	values := h.Header[string(name)]
	return strings.Join(values, ","), len(values) > 0
}

// First returns a header's first value, or "".
func (h *Head) First(name Name) string {
	if values := h.Header[string(name)]; len(values) > 0 {
		return values[0]
	}
	value, _ := h.Get(name)
	return value
}

// Query returns the first value of a query parameter, not percent-decoded.
func (h *Head) Query(name string) (string, bool) {
	_, query, _ := strings.Cut(h.Path, "?")
	for pair := range strings.SplitSeq(query, "&") {
		if key, value, _ := strings.Cut(pair, "="); key == name {
			return value, true
		}
	}
	return "", false
}

// Cookie returns the first value of a cookie, without its quotes. Unlike net/http, it drops no unusual value.
func (h *Head) Cookie(name string) (string, bool) {
	for _, line := range h.Header["Cookie"] {
		for pair := range strings.SplitSeq(line, ";") {
			if key, value, ok := strings.Cut(strings.TrimLeft(pair, " "), "="); ok && key == name {
				if len(value) >= 2 && value[0] == '"' && value[len(value)-1] == '"' {
					value = value[1 : len(value)-1]
				}
				return value, true
			}
		}
	}
	return "", false
}

// IsGRPC reports whether the content type is gRPC's. gRPC-Web is not.
func (h *Head) IsGRPC() bool {
	rest, ok := strings.CutPrefix(h.First("Content-Type"), "application/grpc")
	return ok && (rest == "" || rest[0] == '+')
}

// Flag is one of Envoy's response flags, as a log shows it.
type Flag string

// The flags that the proxy sets.
const (
	NoHealthyUpstream     Flag = "UH"
	ConnectFailure        Flag = "UF"
	Overflow              Flag = "UO"
	NoRoute               Flag = "NR"
	NoCluster             Flag = "NC"
	RetriesExceeded       Flag = "URX"
	UpstreamTimeout       Flag = "UT"
	UpstreamTerminated    Flag = "UC"
	UpstreamProtocolError Flag = "UPE"
	DownstreamTerminated  Flag = "DC"
	DownstreamProtocol    Flag = "DPE"
	DurationTimeout       Flag = "DT"
	IdleTimeout           Flag = "SI"
	FailedHealthCheck     Flag = "LH"
	Dropped               Flag = "DO"
)

// Info is what is known so far about a request, or about a connection of tcp_proxy. It is for one goroutine.
type Info struct {
	Peer   *Peer
	Client netip.AddrPort // the trusted client address: the peer's, or one from x-forwarded-for with port 0
	Start  time.Time

	Protocol          string // empty for TCP
	Request           Head
	Response, Trailer http.Header
	Status            int
	Details           string // why the status is what it is, such as "via_upstream"
	Flags             []Flag
	HealthCheck       bool

	Route, Cluster   string
	Host             *upstream.Host
	UpstreamProtocol string
	UpstreamError    error
	Attempts         int

	Received, Sent   int64         // bytes of body, or of a connection
	ResponseDuration time.Duration // from Start to the upstream's headers; 0 if none came
	Duration         time.Duration // set at the end
}

// Flag adds a response flag.
func (i *Info) Flag(f Flag) {
	if !slices.Contains(i.Flags, f) {
		i.Flags = append(i.Flags, f)
	}
}

// Failed adds the flag for an error from a cluster, if it has one.
func (i *Info) Failed(err error) {
	switch {
	case errors.Is(err, upstream.ErrUnknownCluster):
		i.Flag(NoCluster)
	case errors.Is(err, upstream.ErrNoHealthyHost):
		i.Flag(NoHealthyUpstream)
	case errors.Is(err, upstream.ErrDropped):
		i.Flag(Dropped)
	case errors.Is(err, upstream.ErrOverflow):
		i.Flag(Overflow)
	case errors.Is(err, upstream.ErrTimeout), errors.Is(err, upstream.ErrPerTryTimeout):
		i.Flag(UpstreamTimeout)
	case errors.Is(err, upstream.ErrConnect):
		i.Flag(ConnectFailure)
		i.UpstreamError = err
	case errors.Is(err, upstream.ErrReset):
		i.Flag(UpstreamTerminated)
	}
}
