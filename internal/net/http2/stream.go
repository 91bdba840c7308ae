package http2

import (
	"cmp"
	"container/list"
	"io"
	"maps"
	"net/http"
	"sync"

	h2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/hearth/hearth/internal/net/httpio"
)

// owner is the server's or the client's part of a stream.
type owner interface {
	// onAbort is called once, with the lock held, if the stream closes before both directions have ended. It turns the
	// cause into the error that the stream's user gets.
	onAbort(cause error) error
}

// unknownLength stands for a message without Content-Length.
const unknownLength = -1

// stream is the state that both sides keep. The connection's lock guards it, and is held when a method is called,
// unless that is exported.
type stream struct {
	c      *conn
	owner  owner
	id     uint32
	closed bool // it has left c.streams

	readable    sync.Cond
	headSeen    bool // the peer's head has come; for a response, the final one
	remoteEnded bool
	receiveLeft int64 // of the peer's Content-Length
	window      receiveWindow
	received    buffer
	receiveErr  error // what follows the buffer: io.EOF, a failure, or nil while more may come
	trailer     http.Header
	trailerTo   *http.Header // gets the trailer, on the reader's goroutine

	writable   sync.Cond // at most one goroutine waits here
	writing    bool      // a part of a write has yet to be queued
	localEnded bool
	sendLeft   int64 // of this side's Content-Length
	sendWindow int64
	sendErr    error // set once nothing more can be sent
	lastData   position
	queue      *list.List // in which it waits for room, if it does
	place      *list.Element
}

// open adds the stream to its connection.
func (s *stream) open(c *conn, o owner, id uint32) {
	s.c, s.owner, s.id = c, o, id
	s.readable.L, s.writable.L = &c.mu, &c.mu
	s.receiveLeft, s.sendLeft, s.sendWindow = unknownLength, unknownLength, c.peerWindow
	s.window.size = int64(cmp.Or(c.options.streamWindow, initialWindow))
	s.window.left = s.window.size
	c.streams[id], c.lastID = s, id
	c.flood.opened++
}

func (s *stream) close() {
	s.closed = true
	delete(s.c.streams, s.id)
	s.c.finishIfDone()
}

// abort closes the stream without telling the peer. What has been received can still be read, and if that is a whole
// message it stays one.
func (s *stream) abort(cause error) {
	if s.closed {
		return
	}
	err := s.owner.onAbort(cause)
	s.receiveErr, s.sendErr = cmp.Or(s.receiveErr, err), cmp.Or(s.sendErr, err)
	s.readable.Broadcast()
	s.writable.Signal()
	s.close()
}

// reset aborts the stream, and tells the peer.
func (s *stream) reset(code h2.ErrCode, cause error) {
	if s.closed {
		return
	}
	c := s.c
	if !s.remoteEnded {
		c.lastReset = max(c.lastReset, s.id)
	}
	_ = c.framer.WriteRSTStream(s.id, code)
	c.wakeWriter()
	s.abort(cause)
}

// reject resets the stream for the peer's fault.
func (s *stream) reject(v *violation) {
	s.c.lastReset = max(s.c.lastReset, s.id)
	s.c.out.answers++
	s.reset(v.code, v)
}

// rejectMessage resets the stream for a fault in its message, which by default also retires the connection.
func (s *stream) rejectMessage(v *violation) {
	s.reject(v)
	if v.code == h2.ErrCodeProtocol && !s.c.options.StreamErrors {
		s.c.side.onMalformed(v)
	}
}

// onData takes a frame's payload. Its length, which counts against the window, includes any padding.
func (s *stream) onData(payload []byte, length int64, end bool) {
	switch size := int64(len(payload)); {
	case s.remoteEnded:
		s.reject(protocolError(h2.ErrCodeStreamClosed, "DATA after the end of the stream"))
	case !s.headSeen:
		s.rejectMessage(malformed("DATA before the head"))
	case length > s.window.left:
		s.reject(protocolError(h2.ErrCodeFlowControl, "DATA beyond the stream's window"))
	case s.receiveLeft != unknownLength && (size > s.receiveLeft || end && size < s.receiveLeft):
		s.rejectMessage(malformed(errBodyLength.Error()))
	default:
		if s.receiveLeft != unknownLength {
			s.receiveLeft -= size
		}
		s.window.left -= length
		if s.receiveErr == nil {
			s.received.write(payload)
			s.readable.Broadcast()
			length -= size
		}
		if end {
			s.endRemote()
		}
		s.credit(length)
	}
}

func (s *stream) onTrailers(b *block) {
	switch {
	case s.remoteEnded:
		s.reject(protocolError(h2.ErrCodeStreamClosed, "HEADERS after the end of the stream"))
	case b.fault != nil:
		s.rejectMessage(b.fault)
	case !b.end || b.pseudo.present != 0:
		s.rejectMessage(malformed("a second head, or trailers that do not end the stream"))
	case s.trailerTo == nil:
		s.rejectMessage(malformed("HEADERS in a tunnel"))
	case s.receiveLeft > 0:
		s.rejectMessage(malformed(errBodyLength.Error()))
	default:
		s.trailer = b.header(0)
		maps.DeleteFunc(s.trailer, func(name string, _ []string) bool { return !httpio.AllowedInTrailer(name) })
		s.endRemote()
	}
}

func (s *stream) endRemote() {
	s.remoteEnded, s.receiveErr = true, cmp.Or(s.receiveErr, io.EOF)
	s.readable.Broadcast()
	if s.localEnded {
		s.close()
	}
}

func (s *stream) ready() bool { return s.received.len > 0 || s.receiveErr != nil }

func (s *stream) awaitReady() {
	for !s.ready() {
		s.window.starved = true
		s.readable.Wait()
	}
}

func (s *stream) read(p []byte) (int, error) {
	if len(p) > 0 {
		s.awaitReady()
	}
	n := s.received.read(p)
	if s.received.len > 0 || s.receiveErr == nil {
		s.credit(int64(n))
		return n, nil
	}
	s.returnGrowth()
	if s.trailer != nil {
		s.deliverTrailer()
	}
	return n, s.receiveErr
}

func (s *stream) deliverTrailer() {
	if *s.trailerTo == nil {
		*s.trailerTo = s.trailer
	} else {
		maps.Copy(*s.trailerTo, s.trailer)
	}
	s.trailer = nil
}

// discard drops what has been received and what will be, and makes reads fail.
func (s *stream) discard(err error) {
	dropped := int64(s.received.len)
	s.received.clear()
	s.receiveErr, s.trailer, s.window.starved = err, nil, false
	s.readable.Broadcast()
	s.returnGrowth()
	s.credit(dropped)
}

// sendHeaders queues a header block, without waiting for room.
func (s *stream) sendHeaders(fields []hpack.HeaderField, end bool) {
	s.c.writeBlock(s.id, fields, end)
	if end {
		s.endLocal()
	}
}

// sendData queues p as the windows and the output allow. It wakes the writer only when it must wait.
func (s *stream) sendData(p []byte) (sent int, err error) {
	c := s.c
	if s.sendErr != nil {
		return 0, s.sendErr
	}
	if s.sendLeft != unknownLength {
		if int64(len(p)) > s.sendLeft {
			return 0, errBodyLength
		}
		s.sendLeft -= int64(len(p))
	}
	s.writing = true
	defer func() {
		s.writing = false
		c.wakeSenders()
	}()
	for sent < len(p) {
		if err := s.awaitRoom(true); err != nil {
			return sent, err
		}
		n := min(int64(len(p)-sent), maxFrameLen, s.sendWindow, c.sendWindow)
		s.lastData = c.out.appendData(s.id, p[sent:sent+int(n)])
		s.sendWindow -= n
		c.sendWindow -= n
		c.flood.dataSent++
		sent += int(n)
	}
	return sent, nil
}

// sendEnd ends this side's direction, with trailers if there are any.
func (s *stream) sendEnd(trailer []hpack.HeaderField) error {
	c := s.c
	switch {
	case s.sendErr != nil:
		return s.sendErr
	case s.sendLeft > 0:
		return errBodyLength
	case len(trailer) == 0 && c.out.endStream(s.lastData):
		s.endLocal()
		return nil
	}
	defer c.wakeSenders()
	if err := s.awaitRoom(false); err != nil {
		return err
	}
	if len(trailer) > 0 {
		c.writeBlock(s.id, trailer, true)
	} else {
		c.out.endStream(c.out.appendData(s.id, nil))
	}
	s.endLocal()
	return nil
}

func (s *stream) endLocal() {
	s.localEnded, s.sendErr = true, httpio.ErrStreamClosed
	s.writable.Signal()
	s.c.wakeWriter()
	if s.remoteEnded {
		s.close()
	}
}

// body is the receiving direction of a stream, as far as both sides treat it alike.
type body struct{ *stream }

func (b body) Read(p []byte) (int, error) {
	b.c.mu.Lock()
	defer b.c.mu.Unlock()
	return b.read(p)
}

func (b body) Ready() bool {
	b.c.mu.Lock()
	defer b.c.mu.Unlock()
	return b.ready()
}

func (b body) Wait() {
	b.c.mu.Lock()
	defer b.c.mu.Unlock()
	b.awaitReady()
}

// tunnel is both directions of a stream after CONNECT, as far as both sides treat them alike.
type tunnel struct{ body }

func (t tunnel) Write(p []byte) (int, error) {
	t.c.mu.Lock()
	defer t.c.mu.Unlock()
	defer t.c.wakeWriter()
	return t.sendData(p)
}

func (t tunnel) CloseWrite() error {
	t.c.mu.Lock()
	defer t.c.mu.Unlock()
	if t.localEnded {
		return nil
	}
	return t.sendEnd(nil)
}
