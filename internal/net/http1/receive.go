package http1

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"sync/atomic"
)

// receive reads up to the end of the final response's head.
func (x *exchange) receive(req *http.Request) (*http.Response, error) {
	c, trace := x.conn, httptrace.ContextClientTrace(req.Context())
	if err := <-c.arrived; err != nil {
		return nil, fmt.Errorf("no response: %w", err)
	}
	if trace != nil && trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	for {
		resp, err := http.ReadResponse(c.reader, req)
		switch {
		case err != nil && c.in.left == 0:
			return nil, fmt.Errorf("the response's headers exceed %d bytes", c.headBytes)
		case err != nil:
			return nil, err
		case resp.StatusCode/100 != 1 || resp.StatusCode == http.StatusSwitchingProtocols:
			c.in.left = math.MaxInt64
			return resp, nil
		case resp.StatusCode == http.StatusContinue && x.upload.expectsContinue():
			if trace != nil && trace.Got100Continue != nil {
				trace.Got100Continue()
			}
			x.upload.decide(true)
		}
		if trace != nil && trace.Got1xxResponse != nil {
			if err := trace.Got1xxResponse(resp.StatusCode, textproto.MIMEHeader(resp.Header)); err != nil {
				return nil, err
			}
			c.in.left = c.headBytes // the hook decides how many it takes
		}
	}
}

var errHeadLimit = errors.New("the limit on a response's head is reached")

// meter is the socket as the response's reader sees it.
type meter struct {
	from   io.Reader
	state  *atomic.Int32 // the connection's
	left   int64         // bytes that may still be read
	failed bool          // the socket has ended, perhaps together with a response's last bytes
}

func (m *meter) Read(p []byte) (int, error) {
	if m.left == 0 {
		return 0, errHeadLimit
	}
	n, err := m.from.Read(p[:min(int64(len(p)), m.left)])
	if m.state.Load() == closed { // a server may answer TLS's closing alert by ending its response in good form
		n, err = 0, net.ErrClosed
	}
	m.left -= int64(n)
	m.failed = m.failed || err != nil
	return n, err
}
