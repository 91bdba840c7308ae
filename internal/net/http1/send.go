package http1

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/net/http/httpguts"
)

// validate refuses what [http.Request.Write] would alter, drop or write unchecked.
func validate(req *http.Request) error {
	if req.URL == nil || req.Host == "" && req.URL.Host == "" {
		return errors.New("the request names no host")
	}
	if req.Method != "" && !httpguts.ValidHeaderFieldName(req.Method) {
		return fmt.Errorf("invalid method %q", req.Method)
	}
	for _, fields := range [...]http.Header{req.Header, req.Trailer} {
		for name, values := range fields {
			if !httpguts.ValidHeaderFieldName(name) {
				return fmt.Errorf("invalid header name %q", name)
			}
			for _, value := range values {
				if !httpguts.ValidHeaderFieldValue(value) {
					return fmt.Errorf("invalid value of header %q", name) // the value may be a secret
				}
			}
		}
	}
	return nil
}

// send writes a request. One with a body gets a goroutine, since the response may come, or be needed, before it ends.
func (x *exchange) send(req *http.Request) {
	var to io.Writer = x.conn.writer
	u := newUpload(req)
	if u == nil {
		x.write(req, to)
		return
	}
	if req.GetBody != nil && req.ContentLength > 0 && !u.expectsContinue() {
		// Such a body is at hand, and can share a packet with the head. Request.Write flushes only a bare bufio.Writer.
		to = struct{ *bufio.Writer }{x.conn.writer}
	}
	x.upload, req = u, new(*req)
	req.Body = u
	go func() {
		defer close(u.done)
		x.write(req, to)
	}()
}

// lastWord is how long a response may take to come after a write has failed. A server may answer, and close, before it has
// read the whole request.
const lastWord = 250 * time.Millisecond

func (x *exchange) write(req *http.Request, to io.Writer) {
	c := x.conn
	err := req.Write(to)
	if err == nil {
		err = c.writer.Flush()
	} else if x.upload != nil && c.out.err == nil { // after a failed write, net/http's probe of the body may still be reading
		err = cmp.Or(x.upload.err, err)
	}
	switch {
	case c.out.err != nil:
		time.AfterFunc(lastWord, func() {
			if !x.answered.Load() {
				c.cut()
			}
		})
	case err != nil && !errors.Is(err, errUnwanted):
		x.fault = err
		c.cut()
	}
}

// sink is the socket as the request's writer sees it.
type sink struct {
	to  io.Writer
	err error // of the first write that failed
}

func (s *sink) Write(p []byte) (int, error) {
	n, err := s.to.Write(p)
	s.err = cmp.Or(s.err, err)
	return n, err
}

// ReadFrom lets each piece of a body of known length pass the buffer, where it would wait for the next.
func (s *sink) ReadFrom(r io.Reader) (int64, error) { return io.Copy(struct{ io.Writer }{s}, r) }
