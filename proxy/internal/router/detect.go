package router

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"

	customv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/original_ip_detection/custom_header/v3"
	xffv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/original_ip_detection/xff/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
)

// detector is one of original_ip_detection_extensions.
type detector struct {
	// detect returns the client's address, or an invalid one, and whether that may make the request internal.
	detect     func(head *match.Head, peer netip.Addr) (client netip.Addr, trusted bool)
	appendPeer bool          // to x-forwarded-for
	refusal    *filter.Reply // if set, ends a request for which it finds no address
}

func newDetector(r config.Report, typed *anypb.Any) detector {
	xff, custom := new(xffv3.XffConfig), new(customv3.CustomHeaderConfig)
	switch config.TypeName(typed) {
	case proto.MessageName(xff):
		r.Unpack(typed, xff)
		return newListDetector(r, xff)
	case proto.MessageName(custom):
		r.Unpack(typed, custom)
		return newHeaderDetector(custom)
	}
	r.Unsupported("", "original IP detection by "+string(config.TypeName(typed)))
	return detector{}
}

func newHeaderDetector(cfg *customv3.CustomHeaderConfig) detector {
	name, trusted := match.NewName(cfg.GetHeaderName()), cfg.GetAllowExtensionToSetAddressAsTrusted()
	d := detector{detect: func(head *match.Head, _ netip.Addr) (netip.Addr, bool) { return parseAddr(head.First(name)), trusted }}
	if reject := cfg.GetRejectWithStatus(); reject != nil {
		d.refusal = &filter.Reply{Status: int(reject.GetCode()), Details: "rejecting_because_detection_failed"}
		if d.refusal.Status < http.StatusBadRequest || d.refusal.Status > http.StatusNetworkAuthenticationRequired {
			d.refusal.Status = http.StatusForbidden
		}
	}
	return d
}

func newListDetector(r config.Report, cfg *xffv3.XffConfig) detector {
	var proxies ranges
	for i, cidr := range cfg.GetXffTrustedCidrs().GetCidrs() {
		proxies = append(proxies, r.Index("xff_trusted_cidrs.cidrs", i).CIDR(cidr))
	}
	if cfg.GetXffTrustedCidrs() != nil && cfg.GetXffNumTrustedHops() > 0 {
		r.Invalid("xff_trusted_cidrs", "cannot be set together with xff_num_trusted_hops")
	}
	hops := int(min(cfg.GetXffNumTrustedHops(), maxHops))
	return detector{
		appendPeer: !config.Or(cfg.GetSkipXffAppend(), true),
		detect: func(head *match.Head, peer netip.Addr) (client netip.Addr, trusted bool) {
			list, _ := head.Get("X-Forwarded-For")
			if len(proxies) == 0 {
				client = forwardedFor(list, hops)
			} else if proxies.contain(peer) {
				client = proxies.lastOutside(list)
			}
			return client, !strings.Contains(list, ",")
		},
	}
}

// maxHops is more than a head can list.
const maxHops = 1 << 24

type ranges []netip.Prefix

func (rs ranges) contain(addr netip.Addr) bool {
	return slices.ContainsFunc(rs, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// lastOutside returns the last address of a list that is in no range, or else the first. It may be invalid.
func (rs ranges) lastOutside(list string) netip.Addr {
	for {
		i := strings.LastIndexByte(list, ',')
		if addr := parseAddr(list[i+1:]); i < 0 || !rs.contain(addr) {
			return addr
		}
		list = list[:i]
	}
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
	return parseAddr(list[strings.LastIndexByte(list, ',')+1:])
}

func parseAddr(text string) netip.Addr {
	if text == "" {
		return netip.Addr{} // spares most requests the allocation of an error
	}
	addr, _ := netip.ParseAddr(strings.TrimSpace(text))
	return addr.WithZone("")
}

// findClient sets the trusted client address, and returns the reply to a request that must have one and has none. As in
// Envoy, a request is internal only if a single address stands for its client, and that is internal.
func (x *Exchange) findClient() *filter.Reply {
	t, head, peer := &x.rt.trust, x.Head(), x.Peer.Remote
	if t.usePeer {
		list, listed := head.Get("X-Forwarded-For")
		if t.hops > 0 {
			x.setClient(forwardedFor(list, t.hops-1))
		}
		x.Internal = !listed && (t.internal.contain(peer.Addr()) || t.internalUnix && !peer.IsValid())
		if t.appendPeer {
			x.appendPeer()
		}
		return nil
	}
	for _, d := range t.detectors {
		client, trusted := d.detect(head, peer.Addr())
		if !client.IsValid() && d.refusal != nil {
			t.undetected.Add(1)
			return d.refusal
		}
		if d.appendPeer {
			x.appendPeer()
		}
		if client.IsValid() {
			x.setClient(client)
			x.Internal = trusted && t.internal.contain(client)
			break
		}
	}
	return nil
}

func (x *Exchange) setClient(addr netip.Addr) {
	if addr.IsValid() {
		x.Client = netip.AddrPortFrom(addr, 0)
	}
}

func (x *Exchange) appendPeer() {
	if x.Peer.RemoteIP != "" {
		x.extend(x.Request.Header, "X-Forwarded-For", ",", x.Peer.RemoteIP)
	}
}
