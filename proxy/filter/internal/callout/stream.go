package callout

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

// Stream is a gRPC call in which only the client sends messages. It is for one goroutine, and must be closed.
type Stream struct {
	body   *io.PipeWriter
	cancel context.CancelFunc
	ended  chan struct{}
	err    error // why it has ended
}

// Stream begins a call, on behalf of no request. The service's timeout does not apply to it.
func (g *GRPC) Stream(method string) *Stream {
	ctx, cancel := context.WithCancel(context.Background())
	messages, body := io.Pipe()
	req := g.Request(method, NoRequest()).WithContext(ctx)
	delete(req.Header, "Grpc-Timeout")
	req.Body, req.ContentLength = messages, -1
	s := &Stream{body: body, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(s.ended)
		s.err = cmp.Or(g.await(req), errors.New("the gRPC service has ended the stream"))
		messages.Close()
	}()
	return s
}

func (g *GRPC) await(req *http.Request) error {
	head, err := g.Cluster.RoundTrip(req)
	if err != nil {
		return err
	}
	defer head.Body.Close()
	resp := &Response{Response: head}
	resp.Data, resp.Cut = io.ReadAll(http.MaxBytesReader(nil, head.Body, g.Limit))
	return resp.unary(new(emptypb.Empty))
}

// Send returns when the connection has taken the message. An error, or the end of the context, ends the call.
func (s *Stream) Send(ctx context.Context, m proto.Message) error {
	defer context.AfterFunc(ctx, s.cancel)()
	frame, err := encode(m)
	if err != nil {
		return err
	}
	if _, err := s.body.Write(frame); err != nil {
		s.Close(ctx)
		return cmp.Or(ctx.Err(), s.err)
	}
	return nil
}

// Close waits until the service has ended the call, or the context has ended.
func (s *Stream) Close(ctx context.Context) {
	defer s.cancel()
	defer context.AfterFunc(ctx, s.cancel)()
	s.body.Close()
	<-s.ended
}
