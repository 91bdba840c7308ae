package router

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	earlyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/early_header_mutation/header_mutation/v3"
	xffv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/original_ip_detection/xff/v3"
	uuidv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/request_id/uuid/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
)

// trust says what a client is believed about itself, and what the upstream is told about the client.
type trust struct {
	early stream.Edits // early_header_mutation_extensions

	usePeer, appendPeer, appendPort bool
	hops                            int
	detectors                       []detector // apply unless usePeer is set
	undetected                      *atomic.Uint64
	internal                        ranges
	internalUnix                    bool

	generateID, keepExternalID bool
	via, scheme                string
	agent                      *corev3.Node // set under add_user_agent
	certRule                   hcmv3.HttpConnectionManager_ForwardClientCertDetails
	certDetails                *hcmv3.HttpConnectionManager_SetCurrentClientCertDetails
}

func newTrust(fc *lds.FilterContext, cfg *hcmv3.HttpConnectionManager) trust {
	r := fc.Report
	t := trust{
		usePeer: cfg.GetUseRemoteAddress().GetValue(), appendPeer: !cfg.GetSkipXffAppend(), appendPort: cfg.GetAppendXForwardedPort(),
		hops:         int(min(cfg.GetXffNumTrustedHops(), maxHops)),
		internalUnix: cfg.GetInternalAddressConfig().GetUnixSockets(),
		generateID:   config.Or(cfg.GetGenerateRequestId(), true), keepExternalID: cfg.GetPreserveExternalRequestId(),
		via: cfg.GetVia(), scheme: cfg.GetSchemeHeaderTransformation().GetSchemeToOverwrite(),
		certRule: cfg.GetForwardClientCertDetails(), certDetails: cfg.GetSetCurrentClientCertDetails(),
	}
	if cfg.GetAddUserAgent().GetValue() {
		t.agent = fc.Node()
		if !httpio.ValidValue(t.agent.GetCluster() + t.agent.GetId()) {
			r.Invalid("add_user_agent", "the node's cluster or ID has a control character")
		}
	}
	for i, cidr := range cfg.GetInternalAddressConfig().GetCidrRanges() {
		t.internal = append(t.internal, r.Index("internal_address_config.cidr_ranges", i).CIDR(cidr))
	}
	for i, extension := range cfg.GetEarlyHeaderMutationExtensions() {
		t.early = append(t.early, newEarlyMutation(r.Index("early_header_mutation_extensions", i).At("typed_config"), extension.GetTypedConfig())...)
	}
	for i, extension := range cfg.GetOriginalIpDetectionExtensions() {
		t.detectors = append(t.detectors, newDetector(r.Index("original_ip_detection_extensions", i).At("typed_config"), extension.GetTypedConfig()))
	}
	switch {
	case len(t.detectors) == 0:
		t.detectors = []detector{newListDetector(r, &xffv3.XffConfig{XffNumTrustedHops: cfg.GetXffNumTrustedHops()})}
	case t.usePeer || t.hops > 0:
		r.Invalid("original_ip_detection_extensions", "cannot be set together with use_remote_address or xff_num_trusted_hops")
	default:
		t.undetected = fc.Counter("http", cfg.GetStatPrefix(), "downstream_rq_rejected_via_ip_detection")
	}
	r.At("request_id_extension.typed_config").Unpack(cfg.GetRequestIdExtension().GetTypedConfig(), new(uuidv3.UuidRequestIdConfig))
	return t
}

func newEarlyMutation(r config.Report, typed *anypb.Any) stream.Edits {
	cfg := new(earlyv3.HeaderMutation)
	if name := config.TypeName(typed); name != proto.MessageName(cfg) {
		r.Unsupported("", "early header mutation by "+string(name))
		return nil
	}
	r.Unpack(typed, cfg)
	return stream.NewMutations(cfg.GetMutations(), r, "mutations")
}

// The headers by which an internal request steers the router, which consumes them.
var routerHeaders = []string{
	"X-Envoy-Retry-On", "X-Envoy-Retry-Grpc-On", "X-Envoy-Max-Retries", "X-Envoy-Retriable-Status-Codes",
	"X-Envoy-Retriable-Header-Names", "X-Envoy-Hedge-On-Per-Try-Timeout", "X-Envoy-Upstream-Rq-Timeout-Ms",
	"X-Envoy-Upstream-Rq-Per-Try-Timeout-Ms", "X-Envoy-Upstream-Rq-Timeout-Alt-Response", "X-Envoy-Upstream-Alt-Stat-Name",
	"X-Envoy-Upstream-Stream-Duration-Ms", "X-Envoy-Expected-Rq-Timeout-Ms",
}

// The others that only an internal request may bring, and those that the edge also removes.
var (
	internalHeaders = []string{"X-Envoy-Force-Trace", "X-Envoy-Ip-Tags", "X-Envoy-Original-Url"}
	edgeHeaders     = []string{
		"X-Envoy-Decorator-Operation", "X-Envoy-Downstream-Service-Cluster", "X-Envoy-Downstream-Service-Node",
		"X-Envoy-Original-Path", "X-Envoy-Original-Host", "X-Envoy-External-Address",
	}
)

func hasControlHeaders(h http.Header) bool {
	for name := range h {
		if strings.HasPrefix(name, "X-Envoy-") {
			return true
		}
	}
	return false
}

// forwardHeaders finds the trusted client address, and sets and removes the headers that depend on it. It returns
// the reply that the request gets instead, or nil.
func (x *Exchange) forwardHeaders() *filter.Reply {
	t, h := &x.rt.trust, x.Request.Header
	t.early.ApplyInTurn(h, &x.Info)
	x.control = hasControlHeaders(h)
	if refusal := x.findClient(); refusal != nil {
		return refusal
	}
	x.forwardScheme()
	edge := t.usePeer && !x.Internal

	if x.Internal {
		x.set(h, "X-Envoy-Internal", "true")
	} else if x.control {
		delete(h, "X-Envoy-Internal")
		x.remove(routerHeaders)
		x.remove(internalHeaders)
		if edge {
			x.remove(edgeHeaders)
		}
	}
	if x.table != nil && !x.Internal {
		x.remove(x.table.InternalOnly)
	}
	if edge && x.Client.IsValid() {
		address := x.Peer.RemoteIP
		if x.Client != x.Peer.Remote {
			address = x.Client.Addr().String()
		}
		x.set(h, "X-Envoy-External-Address", address)
	}
	if t.via != "" {
		x.extend(h, "Via", ", ", t.via)
	}
	if t.generateID && (edge && !t.keepExternalID || x.first("X-Request-Id") == "") {
		x.set(h, "X-Request-Id", newUUID())
	}
	if t.agent.GetCluster() != "" {
		x.set(h, "X-Envoy-Downstream-Service-Cluster", t.agent.GetCluster())
		if x.first("User-Agent") == "" {
			x.set(h, "User-Agent", t.agent.GetCluster())
		}
	}
	if t.agent.GetId() != "" {
		x.set(h, "X-Envoy-Downstream-Service-Node", t.agent.GetId())
	}
	x.forwardClientCert()
	return nil
}

// sentScheme is the scheme that a client has named. It passes to the host, but no route or filter is asked to believe it.
type sentScheme struct {
	sent     string // empty if there is none, or it has been overwritten
	believed string // what the exchange's scheme was before any filter ran
}

// toForward returns the scheme for the host, given the exchange's. As in Envoy, no scheme but HTTP's own passes.
func (s *sentScheme) toForward(current string) string {
	if (s.sent == "http" || s.sent == "https") && current == s.believed {
		return s.sent
	}
	return current
}

func (x *Exchange) forwardScheme() {
	t, h := &x.rt.trust, x.Request.Header
	untrusted := t.usePeer && t.hops == 0
	switch claimed := x.first("X-Forwarded-Proto"); {
	case t.scheme != "":
		x.Scheme, x.scheme.sent = t.scheme, ""
		x.set(h, "X-Forwarded-Proto", x.Scheme)
	case untrusted || claimed == "":
		x.set(h, "X-Forwarded-Proto", x.Scheme)
	case claimed == "http" || claimed == "https":
		x.Scheme = claimed
	}
	x.scheme.believed = x.Scheme
	if local := x.Peer.Local; t.appendPort && local.IsValid() && (untrusted || x.first("X-Forwarded-Port") == "") {
		x.set(h, "X-Forwarded-Port", strconv.Itoa(int(local.Port())))
	}
}

// newUUID returns one of version 4. A request's ID need not be secret.
func newUUID() string {
	var id [16]byte
	binary.LittleEndian.PutUint64(id[:], rand.Uint64())
	binary.LittleEndian.PutUint64(id[8:], rand.Uint64())
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	var h [32]byte
	hex.Encode(h[:], id[:])
	text := [36]byte{8: '-', 13: '-', 18: '-', 23: '-'}
	copy(text[:8], h[:8])
	copy(text[9:13], h[8:12])
	copy(text[14:18], h[12:16])
	copy(text[19:23], h[16:20])
	copy(text[24:], h[20:])
	return string(text[:])
}
