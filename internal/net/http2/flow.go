package http2

import (
	"container/list"
	"time"

	h2 "golang.org/x/net/http2"
)

const (
	// maxGrownWindow is Envoy's default window, and the most that one which is not configured grows to.
	maxGrownWindow = 16 << 20
	// growthSlack is added to two round trips, for the time within which half a window must be read for it to grow.
	growthSlack = 20 * time.Millisecond
)

// receiveWindow is a stream's flow control as the receiver sees it.
type receiveWindow struct {
	size     int64
	left     int64 // what the peer may still send
	consumed int64 // what it has not been given back
	grown    int64 // the part of size that is borrowed from the connection's growth
	starved  bool  // the buffer has run empty since size last grew
	updated  time.Time
}

// creditConnection gives the connection's window back as bytes arrive, so that no stream can use it up. A frame is
// smaller than half of any window, so the peer cannot overrun it.
func (c *conn) creditConnection(n int64) {
	c.arrived += n
	if c.arrived >= int64(c.options.connectionWindow)/2 {
		_ = c.framer.WriteWindowUpdate(0, uint32(c.arrived))
		c.arrived = 0
		c.wakeWriter()
	}
}

// credit gives the stream's window back as bytes are read.
func (s *stream) credit(n int64) {
	w := &s.window
	w.consumed += n
	if w.consumed < w.size/2 || s.remoteEnded || s.closed {
		return
	}
	more := w.consumed + s.growWindow()
	w.left += more
	w.consumed = 0
	_ = s.c.framer.WriteWindowUpdate(s.id, uint32(more))
	s.c.wakeWriter()
}

// growWindow enlarges a window that is not configured, if it is what limits the stream: the reader is fast, and has waited.
func (s *stream) growWindow() (more int64) {
	c, w := s.c, &s.window
	if c.options.streamWindow != 0 {
		return 0
	}
	now := time.Now()
	if w.starved && now.Sub(w.updated) < 2*c.roundTrip+growthSlack {
		more = min(3*w.size, maxGrownWindow-w.size, c.growth/2)
		c.growth -= more
		w.size += more
		w.grown += more
		w.starved = false
	}
	w.updated = now
	return more
}

// returnGrowth is called when the stream holds no bytes, and will get no more.
func (s *stream) returnGrowth() {
	s.c.growth += s.window.grown
	s.window.grown = 0
}

func (c *conn) onWindowUpdate(id uint32, more int64) *violation {
	if v := c.countWindowUpdate(); v != nil {
		return v
	}
	if id == 0 {
		c.sendWindow += more
		c.credits++
		if c.sendWindow > maxWindow {
			return protocolError(h2.ErrCodeFlowControl, "the connection's window overflows")
		}
		c.wakeSenders()
		return nil
	}
	if c.idle(id) {
		return protocolError(h2.ErrCodeProtocol, "WINDOW_UPDATE for a stream that was never opened")
	}
	switch s := c.streams[id]; {
	case s == nil:
	case more == 0:
		s.reject(protocolError(h2.ErrCodeProtocol, "WINDOW_UPDATE by nothing"))
	case s.sendWindow+more > maxWindow:
		s.reject(protocolError(h2.ErrCodeFlowControl, "the stream's window overflows"))
	default:
		s.sendWindow += more
		s.writable.Signal()
	}
	return nil
}

// setPeerWindow applies INITIAL_WINDOW_SIZE, also to the streams that are open.
func (c *conn) setPeerWindow(size int64) *violation {
	change := size - c.peerWindow
	if change == 0 {
		return nil
	}
	c.peerWindow = size
	for _, s := range c.streams {
		s.sendWindow += change
		if s.sendWindow > maxWindow {
			return protocolError(h2.ErrCodeFlowControl, "a stream's window overflows")
		}
		s.writable.Signal()
	}
	return nil
}

// awaitRoom waits until the stream may queue a frame, with data or without. The caller then calls wakeSenders.
func (s *stream) awaitRoom(data bool) error {
	defer s.standIn(nil)
	for c := s.c; s.sendErr == nil; s.writable.Wait() {
		switch {
		case data && s.sendWindow <= 0:
			s.standIn(nil)
		case data && c.sendWindow <= 0:
			s.standIn(&c.wantWindow)
		case c.outputFull():
			s.standIn(&c.wantOutput)
		default:
			return nil
		}
		if c.out.len() > 0 {
			c.wakeWriter()
		}
		c.wakeSenders()
	}
	return s.sendErr
}

// standIn moves the stream to a queue, or to none. If another took the room for which it was woken, it keeps its place.
func (s *stream) standIn(queue *list.List) {
	if queue == s.queue {
		return
	}
	if s.queue != nil {
		s.queue.Remove(s.place)
	}
	s.queue, s.place = queue, nil
	if queue != nil {
		s.place = queue.PushBack(s)
	}
}

// wakeSenders wakes the first stream of each queue that has room. That one wakes the next when it has had its turn.
func (c *conn) wakeSenders() {
	if first := c.wantWindow.Front(); first != nil && c.sendWindow > 0 {
		first.Value.(*stream).writable.Signal()
	}
	if first := c.wantOutput.Front(); first != nil && !c.outputFull() {
		first.Value.(*stream).writable.Signal()
	}
}
