package probe

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/http1"
	"github.com/hearth/hearth/internal/net/http2"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/upstream/extension"
)

// Checks speak HTTP with the defaults, whatever the cluster's traffic does.
var (
	http1Options http1.Options
	http2Options = sync.OnceValue(func() *http2.Options {
		o := http2.ReadOptions(config.NewReport(), nil)
		o.MostlyIdle = true
		return o
	})
)

// unobserved keeps checks out of the statistics of traffic.
type unobserved struct{}

func (unobserved) Transferred(int, int) {}
func (unobserved) CapacityChanged()     {}
func (unobserved) Closed(error)         {}

// borrowed is a link's socket in the hands of a codec, whose Close only ends the calls that are blocked.
type borrowed struct{ net.Conn }

func (b borrowed) Close() error { return b.SetDeadline(time.Unix(1, 0)) }

// exchangeHTTP1 has a codec for one check, so that nothing watches the socket until the next.
func exchangeHTTP1(ctx context.Context, l *extension.Link, req *request, authority string) (reply, error) {
	if err := l.SetDeadline(time.Time{}); err != nil {
		return reply{}, err
	}
	codec := http1.NewClientConn(borrowed{l.Conn}, unobserved{}, &http1Options)
	defer codec.Close()
	got, err := req.exchange(ctx, l, codec, authority)
	if l.Reused && got.status == http.StatusRequestTimeout {
		return reply{}, errors.New("the server gave up on the idle connection")
	}
	return got, err
}

// exchangeHTTP2 keeps its codec with the link, where it answers the host's PING, SETTINGS and GOAWAY between checks.
func exchangeHTTP2(ctx context.Context, l *extension.Link, req *request, authority string) (reply, error) {
	codec, ok := l.Session.(*http2.ClientConn)
	if !ok {
		codec = http2.NewClientConn(l.Conn, unobserved{}, http2Options())
		l.Session = codec
	}
	if err := codec.AwaitCapacity(ctx); err != nil {
		return reply{}, err
	}
	return req.exchange(ctx, l, codec, authority)
}

func (r *request) exchange(ctx context.Context, l *extension.Link, codec httpio.ClientConn, authority string) (reply, error) {
	req := &http.Request{Method: r.method, URL: new(url.URL), Host: authority, Header: r.header}
	httpio.SetTarget(req, r.path)
	if len(r.body) > 0 {
		req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(r.body)), int64(len(r.body))
	}
	resp, err := codec.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return reply{}, err
	}
	defer resp.Body.Close()
	if _, switched := resp.Body.(httpio.ClientTunnel); switched {
		l.Spent = true
		return reply{status: resp.StatusCode, header: resp.Header}, nil
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, int64(r.keep)))
	if err == nil {
		_, err = io.Copy(io.Discard, resp.Body)
	}
	maps.Copy(resp.Header, resp.Trailer)
	_, open := codec.Capacity()
	l.Spent = !open
	return reply{resp.StatusCode, resp.Header, body}, err
}
