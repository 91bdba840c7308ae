package tcpproxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	tcpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

// tunnel is a tunneling_config: the cluster's hosts are HTTP proxies, and a connection goes through one by CONNECT.
type tunnel struct {
	authority stream.Format
	headers   stream.Edits
}

// newTunnel returns nil if there is no configuration.
func newTunnel(r config.Report, cfg *tcpv3.TcpProxy_TunnelingConfig) *tunnel {
	if cfg == nil {
		return nil
	}
	return &tunnel{stream.NewHeaderFormat(cfg.GetHostname(), r.At("hostname")), stream.NewAdditions(cfg.GetHeadersToAdd(), r, "headers_to_add")}
}

// wanted reports whether a connection is to be tunnelled. The tunnel may be nil.
func (t *tunnel) wanted(info *stream.Info) bool {
	if t == nil {
		return false
	}
	disabled := info.FilterState("envoy.tcp_proxy.disable_tunneling")
	return disabled == nil || disabled.String() != "true"
}

// open asks the picked host for a tunnel. Any failure but a circuit breaker's is an [upstream.ErrConnect].
func (t *tunnel) open(ctx context.Context, pick upstream.Pick, hint upstream.Hint, info *stream.Info) (io.ReadWriteCloser, error) {
	req := &http.Request{Method: http.MethodConnect, URL: new(url.URL), Host: t.authority.String(info), Header: http.Header{}}
	if req.Host == "" || !httpio.ValidHost(req.Host) { // made from something that the client sent
		pick.Done(upstream.Result{Err: context.Canceled})
		return nil, fmt.Errorf("%w: %q is not a valid hostname for a tunnel", upstream.ErrConnect, req.Host)
	}
	t.headers.Apply(req.Header, info)
	resp, err := pick.RoundTrip(req.WithContext(ctx), hint)
	if err != nil {
		return nil, asConnectFailure(err)
	}
	if duplex, ok := resp.Body.(io.ReadWriteCloser); ok && resp.StatusCode/100 == 2 {
		return duplex, nil
	}
	resp.Body.Close()
	return nil, fmt.Errorf("%w: the tunnel was refused with status %d", upstream.ErrConnect, resp.StatusCode)
}

func asConnectFailure(err error) error {
	if errors.Is(err, upstream.ErrConnect) || errors.Is(err, upstream.ErrOverflow) {
		return err
	}
	return fmt.Errorf("%w: %w", upstream.ErrConnect, err)
}
