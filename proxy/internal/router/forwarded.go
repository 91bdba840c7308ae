package router

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	uuidv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/request_id/uuid/v3"

	"github.com/hearth/hearth/config"
)

// trust says what a client is believed about itself, and what the upstream is told about the client.
type trust struct {
	usePeer, appendPeer, appendPort bool
	hops                            int
	internal                        []netip.Prefix
	internalUnix                    bool
	generateID, keepExternalID      bool
	via                             string
	certRule                        hcmv3.HttpConnectionManager_ForwardClientCertDetails
	certDetails                     *hcmv3.HttpConnectionManager_SetCurrentClientCertDetails
}

func newTrust(r config.Report, cfg *hcmv3.HttpConnectionManager) trust {
	t := trust{
		usePeer: cfg.GetUseRemoteAddress().GetValue(), appendPeer: !cfg.GetSkipXffAppend(), appendPort: cfg.GetAppendXForwardedPort(),
		hops:         int(min(cfg.GetXffNumTrustedHops(), 1<<20)),
		internalUnix: cfg.GetInternalAddressConfig().GetUnixSockets(),
		generateID:   config.Or(cfg.GetGenerateRequestId(), true), keepExternalID: cfg.GetPreserveExternalRequestId(),
		via:      cfg.GetVia(),
		certRule: cfg.GetForwardClientCertDetails(), certDetails: cfg.GetSetCurrentClientCertDetails(),
	}
	for i, cidr := range cfg.GetInternalAddressConfig().GetCidrRanges() {
		t.internal = append(t.internal, r.Index("internal_address_config.cidr_ranges", i).CIDR(cidr))
	}
	r.At("request_id_extension.typed_config").Unpack(cfg.GetRequestIdExtension().GetTypedConfig(), new(uuidv3.UuidRequestIdConfig))
	return t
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

// forwardHeaders finds the trusted client address, and sets and removes the headers that depend on it.
func (x *Exchange) forwardHeaders() {
	t, h := &x.rt.trust, x.Request.Header
	x.control = hasControlHeaders(h)
	x.findClient()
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
	x.forwardClientCert()
}

// findClient follows Envoy: a request is internal only if a single address stands for its client, and that is internal.
func (x *Exchange) findClient() {
	t, peer := &x.rt.trust, x.Peer
	list, listed := x.Head().Get("X-Forwarded-For")
	var client netip.Addr
	if t.usePeer {
		if t.hops > 0 {
			client = forwardedFor(list, t.hops-1)
		}
		x.Internal = !listed && (t.isInternal(peer.Remote.Addr()) || t.internalUnix && !peer.Remote.IsValid())
		if t.appendPeer && peer.RemoteIP != "" {
			x.extend(x.Request.Header, "X-Forwarded-For", ",", peer.RemoteIP)
		}
	} else if listed {
		client = forwardedFor(list, t.hops)
		x.Internal = !strings.Contains(list, ",") && t.isInternal(client)
	}
	if client.IsValid() {
		x.Client = netip.AddrPortFrom(client, 0)
	}
}

func (t *trust) isInternal(addr netip.Addr) bool {
	return slices.ContainsFunc(t.internal, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// forwardedFor returns the address that has skip others to its right, or an invalid one.
func forwardedFor(list string, skip int) netip.Addr {
	for ; skip > 0; skip-- {
		i := strings.LastIndexByte(list, ',')
		if i < 0 {
			return netip.Addr{}
		}
		list = list[:i]
	}
	addr, _ := netip.ParseAddr(strings.TrimSpace(list[strings.LastIndexByte(list, ',')+1:]))
	return addr.WithZone("")
}

func (x *Exchange) forwardScheme() {
	t, h := &x.rt.trust, x.Request.Header
	untrusted := t.usePeer && t.hops == 0
	switch claimed := x.first("X-Forwarded-Proto"); {
	case untrusted || claimed == "":
		x.set(h, "X-Forwarded-Proto", x.Scheme)
	case claimed == "http" || claimed == "https":
		x.Scheme = claimed
	}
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
	text, rest := make([]byte, 0, 37), id[:]
	for _, n := range [...]int{4, 2, 2, 2, 6} {
		text, rest = append(hex.AppendEncode(text, rest[:n]), '-'), rest[n:]
	}
	return string(text[:36])
}
