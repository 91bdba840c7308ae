package router

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
)

func (x *Exchange) note(reply *filter.Reply) {
	x.Details = reply.Details
	x.Flag(reply.Flag)
}

// answer returns the response for a filter's reply.
func (x *Exchange) answer(reply *filter.Reply) *http.Response {
	if reply.Response == nil {
		return x.render(reply)
	}
	x.noteFailure(reply)
	x.note(reply)
	x.adopt(reply.Response)
	return reply.Response
}

// render makes a local reply into a response, with the route's edits; for a gRPC client, into a status in the headers.
// It returns nil for a reply that resets the stream.
func (x *Exchange) render(reply *filter.Reply) *http.Response {
	x.note(reply)
	if resets(reply) {
		return nil
	}
	x.noteFailure(reply)
	h := make(http.Header, len(reply.Header)+4)
	for name, values := range reply.Header {
		h[name] = slices.Clone(values)
	}
	resp := &http.Response{StatusCode: reply.Status, Header: h, Body: http.NoBody, Request: x.Request}
	x.LocalReply = reply.Body
	x.editResponse(resp)
	body, contentType := x.rt.replies.rewrite(resp, &x.Info)

	delete(h, "Content-Length")
	switch {
	case x.Head().IsGRPC():
		x.set(h, "Content-Type", "application/grpc")
		httpio.SetGRPCStatus(h, grpcCode(reply, resp.StatusCode), strings.TrimSuffix(body, "\n"))
		resp.StatusCode = http.StatusOK
	case body != "" && resp.StatusCode != http.StatusNoContent && resp.StatusCode != http.StatusNotModified:
		if len(h["Content-Type"]) == 0 || body != reply.Body {
			x.set(h, "Content-Type", contentType)
		}
		x.set(h, "Content-Length", strconv.Itoa(len(body)))
		resp.ContentLength = int64(len(body))
		if x.Request.Method != http.MethodHead {
			resp.Body = &localBody[string]{body}
		}
	}
	x.Status = resp.StatusCode
	return resp
}

// localBody is a body that is in memory.
type localBody[T string | []byte] struct{ rest T }

func (b *localBody[T]) Read(p []byte) (int, error) {
	n := copy(p, b.rest)
	b.rest = b.rest[n:]
	if len(b.rest) == 0 {
		return n, io.EOF
	}
	return n, nil
}

func (b *localBody[T]) Ready() bool  { return true }
func (b *localBody[T]) Wait()        {}
func (b *localBody[T]) Close() error { return nil }

// grpcCode returns the reply's own code, or the one that gRPC's specification gives an HTTP status.
func grpcCode(reply *filter.Reply, status int) codes.Code {
	if reply.GRPC != nil {
		return *reply.GRPC
	}
	return stream.GRPCCode(status)
}
