package tlsconf

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"net"
	"net/netip"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3" // so that files and dumps can name it

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/listen"
)

const (
	proxySignature = "\r\n\r\n\x00\r\nQUIT\n"
	maxTLVBytes    = math.MaxUint16 - 36 // the length field also covers two IPv6 addresses and their ports
)

// proxyHeader writes the PROXY protocol's header.
type proxyHeader struct {
	v2   bool
	tlvs []byte // encoded
}

func newProxyHeader(m *corev3.ProxyProtocolConfig, r config.Report) *proxyHeader {
	p := &proxyHeader{v2: m.GetVersion() == corev3.ProxyProtocolConfig_V2}
	if !p.v2 && m.GetVersion() != corev3.ProxyProtocolConfig_V1 {
		r.Invalid("version", "must be V1 or V2")
	}
	for _, tlv := range m.GetAddedTlvs() {
		p.tlvs = binary.BigEndian.AppendUint16(append(p.tlvs, byte(tlv.GetType())), uint16(len(tlv.GetValue())))
		p.tlvs = append(p.tlvs, tlv.GetValue()...)
	}
	if len(p.tlvs) > maxTLVBytes {
		r.Invalid("added_tlvs", "%d bytes exceed the limit of %d", len(p.tlvs), maxTLVBytes)
	}
	if len(p.tlvs) > 0 && !p.v2 {
		r.Ignore("added_tlvs", "version 1 of the PROXY protocol has no TLVs")
	}
	return p
}

func (p *proxyHeader) write(ctx context.Context, conn net.Conn, peer Peer) error {
	src, dst := peer.Source, peer.Destination
	if !p.v2 && (!src.IsValid() || !dst.IsValid()) { // version 1 has no LOCAL command: the connection speaks for itself
		src, dst = listen.IPOf(conn.LocalAddr()), listen.IPOf(conn.RemoteAddr())
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	_, err := conn.Write(p.encode(src, dst))
	if !stop() {
		return ctx.Err()
	}
	return err
}

func (p *proxyHeader) encode(src, dst netip.AddrPort) []byte {
	if !src.IsValid() || !dst.IsValid() {
		if p.v2 {
			return []byte(proxySignature + "\x20\x00\x00\x00") // LOCAL
		}
		return []byte("PROXY UNKNOWN\r\n")
	}
	from, to := src.Addr().Unmap(), dst.Addr().Unmap()
	name, family := "TCP4", byte(0x11)
	if from.Is6() || to.Is6() {
		from, to = netip.AddrFrom16(from.As16()), netip.AddrFrom16(to.As16())
		name, family = "TCP6", 0x21
	}
	if !p.v2 {
		return fmt.Appendf(nil, "PROXY %s %s %s %d %d\r\n", name, from, to, src.Port(), dst.Port())
	}
	body := append(from.AsSlice(), to.AsSlice()...)
	body = binary.BigEndian.AppendUint16(body, src.Port())
	body = binary.BigEndian.AppendUint16(body, dst.Port())
	body = append(body, p.tlvs...)
	header := binary.BigEndian.AppendUint16(append([]byte(proxySignature), 0x21, family), uint16(len(body)))
	return append(header, body...)
}
