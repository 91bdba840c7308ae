package tlsconf

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	httpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/http_11_proxy/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/httpio"
)

const (
	httpProxyType = socketTypes + "http_11_proxy.v3.Http11ProxyUpstreamTransport"
	// httpProxyKey is where the typed metadata of an endpoint or a locality names its proxy.
	httpProxyKey = "envoy.http11_proxy_transport_socket.proxy_address"
	// maxConnectReply bounds the head with which a proxy answers CONNECT.
	maxConnectReply = 8 << 10
)

func (b *Builder) upstreamHTTPProxy(ts *corev3.TransportSocket, r config.Report) *Upstream {
	var m httpproxyv3.Http11ProxyUpstreamTransport
	if !r.Unpack(ts.GetTypedConfig(), &m) {
		return rejectedUpstream()
	}
	if socketType(m.GetTransportSocket(), upstreamTLSType) == httpProxyType {
		r.Unsupported("transport_socket", "an HTTP proxy behind another")
		return rejectedUpstream()
	}
	u := cmp.Or(b.Upstream(m.GetTransportSocket(), r.At("transport_socket")), new(Upstream))
	u.httpProxy = new(netip.AddrPort)
	if address := m.GetDefaultProxyAddress(); address != nil {
		var err error
		*u.httpProxy, err = proxyAddress(address)
		if err != nil {
			r.Fail("default_proxy_address", err)
			return rejectedUpstream()
		}
	}
	return u
}

func proxyAddress(a *corev3.Address) (netip.AddrPort, error) {
	socket := a.GetSocketAddress()
	ip, err := netip.ParseAddr(socket.GetAddress())
	if port := socket.GetPortValue(); err != nil || port == 0 || port > 0xffff {
		return netip.AddrPort{}, errors.New("an HTTP proxy needs an IP address and a port")
	}
	return netip.AddrPortFrom(ip, uint16(socket.GetPortValue())), nil
}

// UsesHTTPProxy reports whether the socket is http_11_proxy.
func (u *Upstream) UsesHTTPProxy() bool { return u != nil && u.httpProxy != nil }

// HTTPProxy returns the proxy of a socket that uses one: the first that the metadata names, or else the default. Without
// either the result is zero, and the connection direct.
func (u *Upstream) HTTPProxy(metadata ...*corev3.Metadata) (netip.AddrPort, error) {
	for _, m := range metadata {
		named, ok := m.GetTypedFilterMetadata()[httpProxyKey]
		if !ok {
			continue
		}
		var address corev3.Address
		if err := named.UnmarshalTo(&address); err != nil {
			return netip.AddrPort{}, fmt.Errorf("the metadata %s: %w", httpProxyKey, err)
		}
		return proxyAddress(&address)
	}
	return *u.httpProxy, nil
}

// openTunnel asks the proxy at the other end of conn for a tunnel to an authority.
func openTunnel(ctx context.Context, conn net.Conn, authority string) error {
	if !httpio.ValidHost(authority) {
		return fmt.Errorf("an HTTP proxy cannot be asked for %q", authority)
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	status, err := connectStatus(conn, authority)
	switch {
	case !stop():
		err = ctx.Err()
	case err == nil && status/100 != 2:
		err = fmt.Errorf("status %d", status)
	}
	if err != nil {
		return fmt.Errorf("CONNECT through the HTTP proxy %s: %w", conn.RemoteAddr(), err)
	}
	return nil
}

// connectStatus reads byte by byte, since what follows the reply is the host's, and the socket stays bare for splicing.
func connectStatus(conn io.ReadWriter, authority string) (int, error) {
	if _, err := io.WriteString(conn, "CONNECT "+authority+" HTTP/1.1\r\nHost: "+authority+"\r\n\r\n"); err != nil {
		return 0, err
	}
	var head []byte
	var next [1]byte
	for range maxConnectReply {
		if _, err := io.ReadFull(conn, next[:]); err != nil {
			return 0, fmt.Errorf("no whole reply: %w", err)
		}
		head = append(head, next[0])
		if !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")) {
			continue
		}
		resp, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), nil) // there is only the head
		if err != nil {
			return 0, errors.New("the reply is not HTTP")
		}
		if resp.StatusCode >= http.StatusOK {
			return resp.StatusCode, nil
		}
		head = head[:0]
	}
	return 0, fmt.Errorf("the reply exceeds %d bytes", maxConnectReply)
}
