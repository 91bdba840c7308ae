package probe

import (
	"bytes"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/hearth/hearth/upstream/extension"
)

const (
	frameBytes    = 16 << 10 // what every peer accepts
	initialWindow = 65535
	lastStream    = 1<<31 - 1
)

// h2Client is just enough of an HTTP/2 client for one small request at a time. It reads only during a request.
//
// Writing to its framer fills a buffer, and so cannot fail.
type h2Client struct {
	framer *http2.Framer
	out    bytes.Buffer
	stream uint32 // of the current request
	window int64  // what the connection may still send
	ending bool   // the server has sent GOAWAY
}

func newH2Client(l *extension.Link) *h2Client {
	c := &h2Client{stream: 1, window: initialWindow}
	c.framer = http2.NewFramer(&c.out, l.Conn)
	c.framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	c.framer.MaxHeaderListSize = maxHeaderBytes
	c.framer.SetMaxReadFrameSize(frameBytes)
	c.out.WriteString(http2.ClientPreface)
	_ = c.framer.WriteSettings(http2.Setting{ID: http2.SettingEnablePush}, http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30})
	return c
}

func exchangeHTTP2(l *extension.Link, req *request, authority string) (got reply, err error) {
	c, ok := l.Session.(*h2Client)
	if !ok {
		c = newH2Client(l)
		l.Session = c
	}
	scheme := "http"
	if tlsState(l).HandshakeComplete {
		scheme = "https"
	}
	c.writeRequest(req, scheme, authority)

	// Both sides speak first, so on a connection without a buffer one of them must read while it writes.
	queue, written := make(chan []byte, 16), make(chan struct{})
	go func() {
		defer close(written)
		for frames := range queue {
			_, _ = l.Write(frames) // reading fails too, now or in the next check
		}
	}()
	got.header = http.Header{}
	for done := false; !done && err == nil; {
		if c.out.Len() > 0 {
			queue <- bytes.Clone(c.out.Bytes())
			c.out.Reset()
		}
		done, err = c.readFrame(&got, req.keep)
	}
	c.stream += 2
	l.Spent = c.ending || c.stream > lastStream || c.window < int64(len(req.body))
	if l.Spent || err != nil {
		_ = l.SetWriteDeadline(time.Now()) // what is left to write no longer matters
	}
	close(queue)
	<-written
	return got, err
}

func (c *h2Client) writeRequest(req *request, scheme, authority string) {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	encoder.SetMaxDynamicTableSize(0) // so that nothing need be remembered between requests
	put := func(name, value string) { _ = encoder.WriteField(hpack.HeaderField{Name: name, Value: value}) }
	put(":method", req.method)
	put(":scheme", scheme)
	put(":authority", authority)
	put(":path", req.path)
	for name, values := range req.header {
		for _, value := range values {
			put(strings.ToLower(name), value)
		}
	}
	parts := slices.Collect(slices.Chunk(block.Bytes(), frameBytes))
	_ = c.framer.WriteHeaders(http2.HeadersFrameParam{
		StreamID: c.stream, BlockFragment: parts[0], EndHeaders: len(parts) == 1, EndStream: len(req.body) == 0,
	})
	for i := 1; i < len(parts); i++ {
		_ = c.framer.WriteContinuation(c.stream, i == len(parts)-1, parts[i])
	}
	if len(req.body) > 0 {
		c.window -= int64(len(req.body))
		_ = c.framer.WriteData(c.stream, true, req.body)
	}
}

// readFrame handles one frame, and reports whether it ended the response.
func (c *h2Client) readFrame(got *reply, keep int) (done bool, err error) {
	frame, err := c.framer.ReadFrame()
	if err != nil {
		return false, err
	}
	ours := frame.Header().StreamID == c.stream
	switch f := frame.(type) {
	case *http2.SettingsFrame:
		if !f.IsAck() {
			_ = c.framer.WriteSettingsAck()
		}
	case *http2.PingFrame:
		if !f.IsAck() {
			_ = c.framer.WritePing(true, f.Data)
		}
	case *http2.WindowUpdateFrame:
		if f.StreamID == 0 {
			c.window += int64(f.Increment)
		}
	case *http2.GoAwayFrame:
		c.ending = true
		if f.LastStreamID < c.stream {
			return false, errors.New("the server is going away")
		}
	case *http2.RSTStreamFrame:
		if ours {
			return false, http2.StreamError{StreamID: c.stream, Code: f.ErrCode}
		}
	case *http2.DataFrame:
		if f.Length > 0 {
			_ = c.framer.WriteWindowUpdate(0, f.Length)
		}
		if ours {
			got.body = append(got.body, f.Data()[:min(len(f.Data()), keep-len(got.body))]...)
		}
		return ours && f.StreamEnded(), nil
	case *http2.MetaHeadersFrame:
		if ours {
			return f.StreamEnded(), got.addHeaders(f)
		}
	}
	return false, nil
}

func (got *reply) addHeaders(f *http2.MetaHeadersFrame) (err error) {
	if f.Truncated || got.status >= 200 && !f.StreamEnded() {
		return errors.New("too many response headers")
	}
	if got.status < 200 { // otherwise these are trailers
		clear(got.header)
		got.status, err = strconv.Atoi(f.PseudoValue("status"))
	}
	for _, field := range f.RegularFields() {
		got.header.Add(field.Name, field.Value)
	}
	return err
}
