package meshgrpc

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/http2"
	"github.com/hearth/hearth/internal/net/httpio"
)

// maxMetadataBytes is high, so that the host decides.
const maxMetadataBytes = 1 << 20

// bridge makes a round trip of each stream.
type bridge struct {
	through http.RoundTripper
	scheme  string
}

// dial returns a connection in memory.
func (b bridge) dial(context.Context, string) (net.Conn, error) {
	settings := http2.ReadOptions(config.NewReport(), nil)
	settings.MaxHeaderBytes, settings.MaxHeaders = maxMetadataBytes, maxMetadataBytes/32
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		_ = http2.NewServerConn(far, nil, settings).Serve(b) // grpc-go reports the end of its connection
	}()
	return near, nil
}

type canceller context.CancelCauseFunc

// Aborted is [httpio.Watcher.Aborted].
func (cancel canceller) Aborted(cause error) { cancel(cause) }

// ServeStream is [httpio.Handler.ServeStream]. If a write fails, the client has gone.
func (b bridge) ServeStream(s httpio.ServerStream) {
	r := s.Request()
	if r.Refusal != nil {
		_ = s.WriteHead(http.StatusOK, withStatus(codes.Internal, r.Refusal, http.Header{"Content-Type": {"application/grpc"}}), true)
		return
	}
	ctx, cancel := httpio.NewContext(context.Background())
	defer cancel(nil)
	s.Watch(canceller(cancel))
	req := r.WithContext(ctx)
	req.URL, req.RequestURI = &url.URL{Scheme: b.scheme, Host: r.Host, Path: r.RequestURI}, ""

	resp, err := b.through.RoundTrip(req)
	if err != nil {
		_ = s.WriteHead(http.StatusOK, withStatus(codeOf(ctx, err), err, http.Header{"Content-Type": {"application/grpc"}}), true)
		return
	}
	defer resp.Body.Close()
	whole := trailersOnly(resp)
	if s.WriteHead(resp.StatusCode, resp.Header, whole) != nil || whole {
		return
	}
	if err := copyBody(s, resp.Body); err != nil {
		_ = s.End(withStatus(codeOf(ctx, err), err, http.Header{}))
		return
	}
	_ = s.End(resp.Trailer)
}

type buffer [32 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// copyBody sends what it has whenever it would wait for more, and holds no buffer while it waits.
func copyBody(s httpio.ServerStream, body io.Reader) (err error) {
	for err == nil {
		if !httpio.Ready(body) {
			if err := s.Flush(); err != nil {
				return err
			}
			httpio.Wait(body)
		}
		err = copyPiece(s, body)
	}
	if err == io.EOF { //nolint:errorlint // an error that wraps EOF is a body cut short
		return nil
	}
	return err
}

func copyPiece(s httpio.ServerStream, body io.Reader) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	n, err := body.Read(buf[:])
	if n > 0 {
		if _, err := s.Write(buf[:n]); err != nil {
			return err
		}
	}
	return err
}

// withStatus adds a call's status to h.
func withStatus(code codes.Code, err error, h http.Header) http.Header {
	httpio.SetGRPCStatus(h, code, err.Error())
	return h
}
