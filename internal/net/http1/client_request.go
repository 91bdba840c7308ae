package http1

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
)

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// requestLength returns how the request's body is framed.
func requestLength(req *http.Request) (int64, error) {
	switch {
	case !hasBody(req) && req.ContentLength > 0:
		return 0, errors.New("the request has a length and no body")
	case !hasBody(req):
		return 0, nil
	case req.Method == http.MethodConnect:
		return 0, errors.New("a CONNECT request has a body")
	case req.ContentLength > 0, httpio.DeclaredEmpty(req):
		return req.ContentLength, nil
	}
	return chunked, nil
}

// writeHead puts the request's head into the buffer.
func (s *clientStream) writeHead(req *http.Request, length int64) error {
	w := &s.conn.out
	var order httpio.Order
	order.Read(req.Header)
	w.beginHead(&order)
	if err := s.writeRequestLine(req); err != nil {
		return err
	}
	// RFC 9110 asks for a length where a method defines a meaning for a body.
	needsLength := length > 0 || length == 0 && (req.Method == http.MethodPost || req.Method == http.MethodPut || req.Method == http.MethodPatch)
	for i := range order.Len() {
		e := order.At(i)
		if w.ordinary(e) {
			continue
		}
		name, ok := httpio.CanonicalName(e.Name)
		switch {
		case !ok && isNote(e.Name), name == "Host", name == "Transfer-Encoding":
			continue
		case !ok:
			return fmt.Errorf("invalid header name %q", e.Name)
		case name == "Content-Length":
			if length >= 0 && e.Name == name && !s.isConnect {
				w.lengthField(length)
				needsLength = false
			}
			continue
		case name == "Connection":
			s.last = s.last || hasTokenIn(e.Values, "close")
		case name == "Upgrade":
			s.upgrades = true
		case name == "Expect":
			s.expects = length != 0 && hasTokenIn(e.Values, "100-continue")
		}
		if !w.fields(e) {
			return fmt.Errorf("invalid value of header %q", e.Name) // the value may be a secret
		}
	}
	if needsLength {
		w.lengthField(length)
	} else if length == chunked {
		w.field("Transfer-Encoding", "chunked")
	}
	if req.Close && !s.last {
		s.last = true
		w.field("Connection", "close")
	}
	w.endHead()
	return nil
}

// writeRequestLine writes Host too.
func (s *clientStream) writeRequestLine(req *http.Request) error {
	if req.URL == nil {
		return errors.New("the request has no URL")
	}
	w := &s.conn.out
	method, host := cmp.Or(req.Method, http.MethodGet), cmp.Or(req.Host, req.URL.Host)
	s.isHead, s.isConnect = method == http.MethodHead, method == http.MethodConnect
	target := host
	if !s.isConnect {
		target = httpio.Target(req)
	}
	switch {
	case !httpio.ValidName(method):
		return fmt.Errorf("invalid method %q", method)
	case !httpio.ValidHost(host):
		return fmt.Errorf("invalid host %q", host)
	case !httpio.ValidTarget(target):
		return errors.New("the request's target has a space or a control character")
	}
	w.data = append(append(w.data, method...), ' ')
	if w.opts.SendAbsoluteURL && target[0] == '/' {
		if req.URL.Scheme == "https" {
			w.text("https://")
		} else {
			w.text("http://")
		}
		w.text(host)
	}
	w.text(target)
	w.text(" HTTP/1.1\r\n")
	w.field("Host", host)
	return nil
}

const (
	// finalWrite is how long a request's last write may take to return after its response has ended, for the connection
	// to be used again.
	finalWrite = 50 * time.Millisecond
	// lastAnswer is how long a response may take to come after a write has failed. A host may answer, and close, before
	// it has read the whole request.
	lastAnswer = 250 * time.Millisecond
)

// copyBuffers carry a request's body, a piece at a time.
var copyBuffers = sync.Pool{New: func() any { return new([4 * bufferSize]byte) }}

// sender sends a request's body. It owns the connection's writer until it is done.
type sender struct {
	stream    *clientStream
	request   *http.Request
	body      io.ReadCloser
	waiter    httpio.Body // the body, if it is one
	left      int64       // or chunked
	closeOnce sync.Once

	writing sync.Mutex    // held while the writer is in use, once there is a goroutine
	ending  atomic.Bool   // the body has ended, and only the last write is left
	done    chan struct{} // closed when the goroutine has written all that it will; nil if there is none
	verdict chan bool     // whether to send the body; nil unless the request expects 100 Continue
}

// start sends the head, and the body if that is small and at hand. Otherwise it leaves the body to a goroutine.
func (u *sender) start() {
	out := &u.stream.conn.out
	u.waiter, _ = u.body.(httpio.Body)
	if u.stream.expects {
		u.verdict = make(chan bool, 1)
	}
	for u.verdict == nil && u.waiter != nil && len(out.data) < bufferSize-smallSize && u.waiter.Ready() {
		if more := u.copyPiece(bufferSize - len(out.data) - 32); !more { // 32 is for a chunk's framing
			u.closeBody()
			return
		}
	}
	u.done = make(chan struct{})
	go u.run()
}

func (u *sender) run() {
	defer close(u.done)
	defer u.closeBody()
	if u.verdict != nil && (!u.flush() || !u.awaitVerdict()) {
		return
	}
	for more := true; more; more = u.copyPiece(4 * bufferSize) {
		if u.waiter != nil && u.waiter.Ready() {
			continue
		}
		// The last byte of a body of known length waits for the body's end.
		if u.left != 0 && !u.flush() {
			return
		}
		if u.waiter != nil {
			u.waiter.Wait()
		}
	}
}

func (u *sender) flush() bool {
	u.writing.Lock()
	defer u.writing.Unlock()
	return u.stream.wrote(u.stream.conn.out.flush())
}

// copyPiece reads at most limit bytes and writes them, and reports whether more is to be sent.
func (u *sender) copyPiece(limit int) (more bool) {
	s, out := u.stream, &u.stream.conn.out
	buf := copyBuffers.Get().(*[4 * bufferSize]byte)
	defer copyBuffers.Put(buf)
	n, err := u.body.Read(buf[:limit])
	ended := err == io.EOF //nolint:errorlint // an error that wraps EOF is a body cut short
	switch {
	case err != nil && !ended:
	case u.left == chunked:
	case int64(n) > u.left || ended && int64(n) < u.left:
		err, ended = errBodyLength, false
	default:
		u.left -= int64(n)
	}
	if err != nil && !ended {
		s.abandon(err)
		return false
	}

	u.writing.Lock()
	defer u.writing.Unlock()
	u.ending.Store(ended)
	err = out.body(buf[:n], u.left)
	if ended && u.left == chunked {
		out.lastChunk(u.request.Trailer)
	}
	if ended {
		err = out.flush()
	}
	return s.wrote(err) && !ended
}

func (u *sender) closeBody() { u.closeOnce.Do(func() { _ = u.body.Close() }) }

// decide lets a body that waits for 100 Continue go, or never. Only the first call counts.
func (u *sender) decide(send bool) {
	select {
	case u.verdict <- send:
	default:
	}
}

func (u *sender) awaitVerdict() bool {
	timeout := time.NewTimer(httpio.ContinueTimeout)
	defer timeout.Stop()
	select {
	case send := <-u.verdict:
		return send
	case <-timeout.C:
		return true
	}
}

// completed reports whether the whole body was written. A host that has read everything can be quicker than the sender.
func (u *sender) completed() bool {
	if u.done == nil || !u.ending.Load() {
		return u.ending.Load()
	}
	select {
	case <-u.done:
		return true
	default:
	}
	timeout := time.NewTimer(finalWrite)
	defer timeout.Stop()
	select {
	case <-u.done:
		return true
	case <-timeout.C:
		return false
	}
}

// stop ends the sending, on a connection that has been closed.
func (u *sender) stop() {
	u.decide(false)
	u.closeBody()
}
