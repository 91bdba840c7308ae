package hcm

import (
	"cmp"
	"crypto/x509"
	"encoding/binary"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	uuidv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/request_id/uuid/v3"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/proxy/internal/setting"
	"github.com/hearth/hearth/proxy/internal/stream"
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

func newTrust(r lds.Report, cfg *hcmv3.HttpConnectionManager) trust {
	t := trust{
		usePeer: cfg.GetUseRemoteAddress().GetValue(), appendPeer: !cfg.GetSkipXffAppend(), appendPort: cfg.GetAppendXForwardedPort(),
		hops:         int(min(cfg.GetXffNumTrustedHops(), 1<<20)),
		internalUnix: cfg.GetInternalAddressConfig().GetUnixSockets(),
		generateID:   setting.Bool(cfg.GetGenerateRequestId(), true), keepExternalID: cfg.GetPreserveExternalRequestId(),
		via:      cfg.GetVia(),
		certRule: cfg.GetForwardClientCertDetails(), certDetails: cfg.GetSetCurrentClientCertDetails(),
	}
	for i, cidr := range cfg.GetInternalAddressConfig().GetCidrRanges() {
		prefix, err := netip.ParsePrefix(cidr.GetAddressPrefix() + "/" + strconv.Itoa(int(cidr.GetPrefixLen().GetValue())))
		if err != nil {
			r.Index("internal_address_config.cidr_ranges", i).Fail("", fmt.Errorf("address_prefix %q with prefix_len %d is not a range of IP addresses",
				cidr.GetAddressPrefix(), cidr.GetPrefixLen().GetValue()))
		}
		t.internal = append(t.internal, prefix)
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

func (x *exchange) remove(names []string) {
	for _, name := range names {
		delete(x.info.Request.Header, name)
	}
}

// forwardHeaders finds the trusted client address, and sets and removes the headers that depend on it. The table may be nil.
func (x *exchange) forwardHeaders(table *route.Table) {
	t, h := &x.m.trust, x.info.Request.Header
	x.findClient()
	x.forwardScheme()
	edge := t.usePeer && !x.internal

	if x.internal {
		x.set(h, "X-Envoy-Internal", "true")
	} else if x.control {
		delete(h, "X-Envoy-Internal")
		x.remove(routerHeaders)
		x.remove(internalHeaders)
		if edge {
			x.remove(edgeHeaders)
		}
	}
	if table != nil && !x.internal {
		x.remove(table.InternalOnly)
	}
	if edge && x.info.Client.IsValid() {
		address := x.conn.peer.RemoteIP
		if x.info.Client != x.conn.peer.Remote {
			address = x.info.Client.Addr().String()
		}
		x.set(h, "X-Envoy-External-Address", address)
	}
	if t.via != "" {
		x.extend(h, "Via", ", ", t.via)
	}
	if t.generateID && (edge && !t.keepExternalID || x.info.Request.First("X-Request-Id") == "") {
		x.set(h, "X-Request-Id", newUUID())
	}
	x.forwardClientCert()
}

// findClient follows Envoy: a request is internal only if a single address stands for its client, and that is internal.
func (x *exchange) findClient() {
	t, peer := &x.m.trust, x.conn.peer
	list, listed := x.info.Request.Get("X-Forwarded-For")
	var client netip.Addr
	if t.usePeer {
		if t.hops > 0 {
			client = forwardedFor(list, t.hops-1)
		}
		x.internal = !listed && (t.isInternal(peer.Remote.Addr()) || t.internalUnix && !peer.Remote.IsValid())
		if t.appendPeer && peer.RemoteIP != "" {
			x.extend(x.info.Request.Header, "X-Forwarded-For", ",", peer.RemoteIP)
		}
	} else if listed {
		client = forwardedFor(list, t.hops)
		x.internal = !strings.Contains(list, ",") && t.isInternal(client)
	}
	if client.IsValid() {
		x.info.Client = netip.AddrPortFrom(client, 0)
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

func (x *exchange) forwardScheme() {
	t, head := &x.m.trust, &x.info.Request
	untrusted := t.usePeer && t.hops == 0
	switch claimed := head.First("X-Forwarded-Proto"); {
	case untrusted || claimed == "":
		x.set(head.Header, "X-Forwarded-Proto", head.Scheme)
	case claimed == "http" || claimed == "https":
		head.Scheme = claimed
	}
	if local := x.conn.peer.Local; t.appendPort && local.IsValid() && (untrusted || head.First("X-Forwarded-Port") == "") {
		x.set(head.Header, "X-Forwarded-Port", strconv.Itoa(int(local.Port())))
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

func (x *exchange) forwardClientCert() {
	const name = "X-Forwarded-Client-Cert"
	h, state := x.info.Request.Header, x.conn.peer.TLS
	switch rule := x.m.trust.certRule; {
	case rule == hcmv3.HttpConnectionManager_ALWAYS_FORWARD_ONLY:
	case rule == hcmv3.HttpConnectionManager_SANITIZE || state == nil || len(state.PeerCertificates) == 0:
		delete(h, name)
	case rule == hcmv3.HttpConnectionManager_APPEND_FORWARD:
		x.extend(h, name, ",", x.conn.clientCert)
	case rule == hcmv3.HttpConnectionManager_SANITIZE_SET:
		x.set(h, name, x.conn.clientCert)
	}
}

// describeClient returns this hop's element of x-forwarded-client-cert.
func (t *trust) describeClient(conn *lds.Conn) string {
	adds := t.certRule == hcmv3.HttpConnectionManager_APPEND_FORWARD || t.certRule == hcmv3.HttpConnectionManager_SANITIZE_SET
	if !adds || conn.TLS == nil || len(conn.TLS.PeerCertificates) == 0 {
		return ""
	}
	chain, want := conn.TLS.PeerCertificates, t.certDetails
	var pairs []string
	add := func(key, value string, quote bool) {
		// The client chose these values, so they must not be able to end their pair.
		value = strings.Map(func(c rune) rune { return max(c, ' ') }, strings.ReplaceAll(value, "\x7f", " "))
		if quote || strings.ContainsAny(value, `,;="`) {
			value = `"` + quoted.Replace(value) + `"`
		}
		pairs = append(pairs, key+"="+value)
	}
	for _, uri := range cmp.Or(conn.Certificate, new(x509.Certificate)).URIs {
		add("By", uri.String(), false)
	}
	add("Hash", stream.Fingerprint(chain[0]), false)
	if want.GetCert() {
		add("Cert", encodePEM(chain[:1]), true)
	}
	if want.GetChain() {
		add("Chain", encodePEM(chain), true)
	}
	if want.GetSubject().GetValue() {
		add("Subject", chain[0].Subject.String(), true)
	}
	if want.GetUri() && len(chain[0].URIs) == 0 {
		add("URI", "", false)
	}
	for i := 0; want.GetUri() && i < len(chain[0].URIs); i++ {
		add("URI", chain[0].URIs[i].String(), false)
	}
	for i := 0; want.GetDns() && i < len(chain[0].DNSNames); i++ {
		add("DNS", chain[0].DNSNames[i], false)
	}
	return strings.Join(pairs, ";")
}

// quoted escapes each quotation mark and backslash that is not part of an escape already, as those in a subject are.
var quoted = strings.NewReplacer(`\\`, `\\`, `\"`, `\"`, `\,`, `\,`, `\+`, `\+`, `\;`, `\;`, `"`, `\"`, `\`, `\\`)

func encodePEM(chain []*x509.Certificate) string {
	var text []byte
	for _, c := range chain {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	return strings.ReplaceAll(url.QueryEscape(string(text)), "+", "%20")
}
