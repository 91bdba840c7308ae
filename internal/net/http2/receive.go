package http2

import (
	"cmp"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"net"
	"time"

	h2 "golang.org/x/net/http2"
)

var errDataAfterClose = protocolError(h2.ErrCodeStreamClosed, "DATA on a stream that its sender has closed")

// maxSettings is how many one frame may hold.
const maxSettings = 32

// readLoop runs without the lock, and takes it for each frame. It returns a *violation, or the socket's error.
func (c *conn) readLoop() error {
	if usesOldTLS(c.socket) {
		return protocolError(h2.ErrCodeInadequateSecurity, "HTTP/2 needs TLS 1.2 or later")
	}
	if c.server {
		if err := c.readPreface(); err != nil {
			return err
		}
	}
	for {
		if err := c.awaitFrame(); err != nil {
			return err
		}
		header, err := c.framer.ReadFrameHeader()
		if err != nil {
			return c.framingError(err)
		}
		if v := c.onFrame(header); v != nil {
			return v
		}
	}
}

// usesOldTLS looks below whatever a network filter has put around the socket.
func usesOldTLS(socket net.Conn) bool {
	switch layer := socket.(type) {
	case interface{ ConnectionState() tls.ConnectionState }:
		state := layer.ConnectionState()
		return state.HandshakeComplete && state.Version < tls.VersionTLS12
	case interface{ NetConn() net.Conn }:
		return usesOldTLS(layer.NetConn())
	}
	return false
}

// awaitFrame returns when the next frame is in the input, or just its header if it is too long.
func (c *conn) awaitFrame() error {
	if err := c.in.need(frameHeaderLen); err != nil {
		return err
	}
	header := c.in.data
	if !c.anyFrame && (h2.FrameType(header[3]) != h2.FrameSettings || h2.Flags(header[4]).Has(h2.FlagSettingsAck)) {
		return protocolError(h2.ErrCodeProtocol, "the peer does not begin with HTTP/2 settings")
	}
	c.anyFrame = true
	if length := int(binary.BigEndian.Uint32(header) >> 8); length <= maxFrameLen {
		if len(header) < frameHeaderLen+length && h2.FrameType(header[3]) == h2.FrameHeaders {
			c.awaitHead(binary.BigEndian.Uint32(header[5:]) & maxStreamID)
		}
		return c.in.need(frameHeaderLen + length)
	}
	return nil
}

func (c *conn) readPreface() error {
	for i := range len(h2.ClientPreface) { // what is not HTTP/2 may be shorter
		if err := c.in.need(1); err != nil {
			return err
		}
		if c.in.take(1)[0] != h2.ClientPreface[i] {
			return protocolError(h2.ErrCodeProtocol, "the client does not begin with the HTTP/2 preface")
		}
	}
	return nil
}

// framingError translates the framer's error. The framer reads only from memory, so the peer is to blame.
func (c *conn) framingError(err error) *violation {
	code := h2.ErrCodeFrameSize
	if e, ok := errors.AsType[h2.ConnectionError](err); ok {
		code = h2.ErrCode(e)
	} else if e, ok := errors.AsType[h2.StreamError](err); ok {
		code = e.Code
	}
	return protocolError(code, "a malformed frame: "+cmp.Or(c.framer.ErrorDetail(), err).Error())
}

// onFrame is called without the lock, when the frame's payload is in the input.
func (c *conn) onFrame(header h2.FrameHeader) *violation {
	if header.Type == h2.FrameData {
		return c.onData(header, c.in.take(int(header.Length)))
	}
	defer c.side.afterFrame(header.Type)
	frame, err := c.framer.ReadFrameForHeader(header)
	switch f := frame.(type) {
	case *h2.HeadersFrame:
		if f.HasPriority() && f.Priority.StreamDep == f.StreamID {
			return protocolError(h2.ErrCodeProtocol, "a stream depends on itself")
		}
		c.block.begin(f.StreamID, f.StreamEnded())
		return c.onFragment(f.HeaderBlockFragment(), f.HeadersEnded())
	case *h2.ContinuationFrame:
		return c.onFragment(f.HeaderBlockFragment(), f.HeadersEnded())
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	var v *violation
	switch _, confined := errors.AsType[h2.StreamError](err); {
	case c.ending:
	case header.Type == h2.FramePriorityUpdate: // the framer knows this extension; this side lacks it, so its form is no fault
		v = c.countPriority()
	case confined && header.Type == h2.FrameWindowUpdate:
		v = c.onWindowUpdate(header.StreamID, 0)
	case err != nil:
		v = c.framingError(err)
	default:
		v = c.onControl(frame)
	}
	return cmp.Or(v, c.checkOutput())
}

// onControl ignores frames of unknown types.
func (c *conn) onControl(frame h2.Frame) *violation {
	switch f := frame.(type) {
	case *h2.SettingsFrame:
		return c.onSettings(f)
	case *h2.WindowUpdateFrame:
		return c.onWindowUpdate(f.StreamID, int64(f.Increment))
	case *h2.RSTStreamFrame:
		if c.idle(f.StreamID) {
			return protocolError(h2.ErrCodeProtocol, "RST_STREAM for a stream that was never opened")
		}
		if s := c.streams[f.StreamID]; s != nil {
			s.abort(resetError(f.ErrCode))
		}
	case *h2.PingFrame:
		if f.IsAck() {
			c.onPingAck(f.Data)
		} else {
			_ = c.framer.WritePing(true, f.Data)
			c.answered()
		}
	case *h2.GoAwayFrame:
		c.side.onGoAway(f.LastStreamID, f.ErrCode)
	case *h2.PriorityFrame:
		if f.StreamDep == f.StreamID {
			return protocolError(h2.ErrCodeProtocol, "a stream depends on itself")
		}
		return c.countPriority()
	case *h2.PushPromiseFrame:
		return protocolError(h2.ErrCodeProtocol, "PUSH_PROMISE is not allowed")
	}
	return nil
}

func (c *conn) onSettings(f *h2.SettingsFrame) *violation {
	if f.IsAck() {
		if c.roundTrip == 0 {
			c.roundTrip = max(time.Since(c.began), 1)
			c.block.limitTable(c.options.tableSize)
		}
		return nil
	}
	if f.NumSettings() > maxSettings {
		return flooded("http2.protocol_error", "too many settings in one frame")
	}
	window, widest := c.peerWindow, c.peerWindow
	for i := range f.NumSettings() {
		s := f.Setting(i)
		if code, invalid := errors.AsType[h2.ConnectionError](s.Valid()); invalid {
			return protocolError(h2.ErrCode(code), "an invalid value of "+s.ID.String())
		}
		switch s.ID {
		case h2.SettingHeaderTableSize:
			c.encoder.setTableSize(s.Val)
		case h2.SettingEnablePush:
			if s.Val == 1 && !c.server {
				return protocolError(h2.ErrCodeProtocol, "a server may not set ENABLE_PUSH")
			}
		case h2.SettingMaxConcurrentStreams:
			c.peerStreams = s.Val
		case h2.SettingInitialWindowSize:
			window = int64(s.Val)
			widest = max(widest, window)
		case h2.SettingEnableConnectProtocol:
			if s.Val == 0 && c.peerConnects {
				return protocolError(h2.ErrCodeProtocol, "ENABLE_CONNECT_PROTOCOL may not be withdrawn")
			}
			c.peerConnects = s.Val == 1
		}
	}
	// Values count in their order, so any may overflow a window. If one does, the widest does: the streams need only two passes.
	if v := cmp.Or(c.setPeerWindow(widest), c.setPeerWindow(window)); v != nil {
		return v
	}
	c.greeted = true
	_ = c.framer.WriteSettingsAck()
	c.answered()
	return nil
}

// onData takes the lock itself. It reads the frame where it lies, which the framer would copy first.
func (c *conn) onData(header h2.FrameHeader, payload []byte) *violation {
	if header.Flags.Has(h2.FlagDataPadded) {
		if len(payload) == 0 {
			return protocolError(h2.ErrCodeFrameSize, "a padded DATA frame is empty")
		}
		if int(payload[0]) >= len(payload) {
			return protocolError(h2.ErrCodeProtocol, "the padding is longer than its DATA frame")
		}
		payload = payload[1 : len(payload)-int(payload[0])]
	}
	id, end := header.StreamID, header.Flags.Has(h2.FlagDataEndStream)
	if v := c.countEmpty(len(payload) == 0 && !end); v != nil {
		return v
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ending {
		return nil
	}
	if c.idle(id) {
		return protocolError(h2.ErrCodeProtocol, "DATA for a stream that was never opened")
	}
	c.creditConnection(int64(header.Length))
	if s := c.streams[id]; s != nil {
		s.onData(payload, int64(header.Length), end)
	} else if id > c.lastReset { // RFC 9113 wants an error, and forbids RST_STREAM on a closed stream
		c.failLate(errDataAfterClose)
	}
	return c.checkOutput()
}

// onFragment takes the lock itself.
func (c *conn) onFragment(fragment []byte, last bool) *violation {
	b := &c.block
	if v := c.countEmpty(len(fragment) == 0 && (!b.end || !last)); v != nil {
		return v
	}
	if v := b.add(fragment, last); v != nil {
		if c.opens(b.id) {
			c.failHead(v, &v.Refusal)
		}
		return v
	}
	if !last {
		c.awaitHead(b.id)
		return nil
	}
	c.endHead()
	defer b.reset()
	if b.pseudo.present != 0 || !c.onTrailers(b) {
		if v := c.side.onHead(b); v != nil {
			return v
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.checkOutput()
}

// onTrailers takes the lock itself. It reports whether the block belongs to a stream that has had its head.
func (c *conn) onTrailers(b *block) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.streams[b.id]
	if s == nil {
		return !c.idle(b.id) && b.id <= c.lastReset
	}
	if s.headSeen {
		s.onTrailers(b)
	}
	return s.headSeen
}

// refuse resets a stream of which nothing is kept.
func (c *conn) refuse(id uint32, code h2.ErrCode) {
	c.lastReset = max(c.lastReset, id)
	_ = c.framer.WriteRSTStream(id, code)
	c.answered()
}
