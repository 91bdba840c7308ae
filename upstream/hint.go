package upstream

import (
	"context"
	"encoding/json"
	"net"
	"net/netip"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/upstream/internal/lb"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// Hint is what a caller knows about one request. The zero value asks for nothing special.
type Hint struct {
	// Hash is the key for ring hash and Maglev, if HasHash is set. Envoy hashes a header's value with XXH64.
	Hash    uint64
	HasHash bool
	// HighPriority charges the request to the circuit breakers of routing priority HIGH.
	HighPriority bool
	// Attempt counts the earlier attempts of the request. Under override_host each one takes the next listed host.
	Attempt uint32
	// Subset limits the pick to hosts with this metadata, in a cluster that has subsets.
	Subset *Subset
	// Avoid, if set, steers the pick away from earlier attempts.
	Avoid *Avoid
	// Override, if set, names the host for the first attempt, as a sticky session does.
	Override *Override
	// OriginalDst is where an ORIGINAL_DST cluster sends the request.
	OriginalDst netip.AddrPort
	// Downstream, if set, is the connection on whose behalf the request is made. A PROXY protocol header names its ends.
	Downstream *Downstream
	// ALPN is offered in a TLS handshake of Dial if the cluster names no protocols.
	ALPN []string
	// OverrideALPN, if set, is what RoundTrip offers in a TLS handshake, whatever the cluster names. Requests share a
	// connection only if they offer the same.
	OverrideALPN *ALPNOverride
	// UsedConn, if set, is where RoundTrip notes the connection that has carried the request, also if that failed. Other
	// requests may be using it: it is only for asking about its addresses and its TLS.
	UsedConn *net.Conn
}

// ALPNOverride is lists of protocols, prepared once for many requests.
type ALPNOverride struct{ lists pool.ALPN }

// NewALPNOverride prepares a list for connections that speak HTTP/1.1, and one for those that do or may speak HTTP/2. An
// empty list overrides nothing.
func NewALPNOverride(http1, http2 []string) *ALPNOverride {
	return &ALPNOverride{pool.ALPN{HTTP1: strings.Join(http1, ","), HTTP2: strings.Join(http2, ",")}}
}

// Avoid lists what a retry should stay away from.
type Avoid struct {
	// Host, if set, refuses a host by returning true, up to Repicks times. After that the last pick stands.
	Host    func(*Host) bool
	Repicks int
	// Priorities (see [Pick.Priority]) are left out while another priority has a healthy host.
	Priorities []uint32
}

// Override is a host that a request asks for. The pick takes it if the cluster lists it, with a health that is among
// common_lb_config.override_host_status, and otherwise balances as usual.
type Override struct {
	Address netip.AddrPort // may be invalid
	// Strict makes the pick fail with [ErrNoHealthyHost] rather than take another host.
	Strict bool
}

// override returns nil for a retry.
func (h *Hint) override() *Override {
	if h.Attempt > 0 {
		return nil
	}
	return h.Override
}

// Downstream is the two ends of a client's connection.
type Downstream struct {
	Remote, Local netip.AddrPort
}

// Subset is a set of match criteria, prepared once for many picks.
type Subset struct {
	criteria *lb.Criteria
	source   *structpb.Struct
}

// String returns the criteria as JSON.
func (s *Subset) String() string {
	text, _ := json.Marshal(s.source.AsMap()) // AsMap gives only what JSON has
	return string(text)
}

// NewSubset prepares criteria, which are the "envoy.lb" entry of a route's metadata_match. It returns nil if there are none.
func NewSubset(criteria *structpb.Struct) *Subset {
	if len(criteria.GetFields()) == 0 {
		return nil
	}
	return &Subset{lb.NewCriteria(criteria), criteria}
}

type hintKey struct{}

// WithHint returns a context that carries h to [Cluster.Dial] and [Cluster.RoundTrip].
func WithHint(ctx context.Context, h Hint) context.Context {
	return context.WithValue(ctx, hintKey{}, h)
}

// HintFrom returns the hint that ctx carries, and whether there is one.
func HintFrom(ctx context.Context) (Hint, bool) {
	h, ok := ctx.Value(hintKey{}).(Hint)
	return h, ok
}

func hintFrom(ctx context.Context) Hint {
	h, _ := HintFrom(ctx)
	return h
}
