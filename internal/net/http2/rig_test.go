package http2

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	h2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/httpio"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func parseOptions(t testing.TB, text string) (*Options, config.Report) {
	t.Helper()
	var m corev3.Http2ProtocolOptions
	if err := prototext.Unmarshal([]byte(text), &m); err != nil {
		t.Fatal(err)
	}
	r := config.NewReport(Fields)
	r.Check(&m)
	return ReadOptions(r, &m), r
}

func options(t testing.TB, text string) *Options {
	t.Helper()
	o, r := parseOptions(t, text)
	must(t, r.Err())
	return o
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

type handler func(httpio.ServerStream)

func (h handler) ServeStream(s httpio.ServerStream) { h(s) }

// echo answers with the request's body and trailers, as they come.
func echo(s httpio.ServerStream) {
	r := s.Request()
	if r.Refusal != nil {
		_ = s.WriteHead(r.Refusal.Status, nil, true)
		return
	}
	if r.Body == http.NoBody {
		_ = s.WriteHead(http.StatusOK, nil, true)
		return
	}
	_ = s.WriteHead(http.StatusOK, nil, false)
	if copyBody(s, r.Body.(httpio.Body)) == nil {
		_ = s.End(r.Trailer)
	}
}

func copyBody(to httpio.ServerStream, from httpio.Body) error {
	for buffer := make([]byte, 32<<10); ; {
		if !from.Ready() {
			_ = to.Flush()
			from.Wait()
		}
		n, err := from.Read(buffer)
		if _, err := to.Write(buffer[:n]); err != nil {
			return err
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

type watcher chan error

func (w watcher) Aborted(cause error) { w <- cause }

func aborted(s httpio.ServerStream) error {
	w := make(watcher, 1)
	s.Watch(w)
	return <-w
}

// hang answers nothing.
func hang(s httpio.ServerStream) { _ = aborted(s) }

// observer records what a client's connection tells.
type observer struct {
	changes chan struct{}
	closed  chan error
}

func newObserver() *observer { return &observer{make(chan struct{}, 100), make(chan error, 1)} }

func (o *observer) Transferred(int, int) {}
func (o *observer) Closed(cause error)   { o.closed <- cause }
func (o *observer) CapacityChanged() {
	select {
	case o.changes <- struct{}{}:
	default:
	}
}

// peer is the other end of a connection in a bubble, played frame by frame.
type peer struct {
	*h2.Framer
	t        *testing.T
	socket   net.Conn
	encoder  *hpack.Encoder
	encoded  bytes.Buffer
	greeting []string

	mu   sync.Mutex
	deaf bool
	seen []string
	data map[uint32]int
}

func newPeer(t *testing.T, socket net.Conn, preface int) *peer {
	p := &peer{t: t, socket: socket, Framer: h2.NewFramer(socket, nil), data: map[uint32]int{}}
	p.AllowIllegalWrites = true
	p.encoder = hpack.NewEncoder(&p.encoded)
	t.Cleanup(func() { socket.Close() })
	go func() {
		_, _ = io.CopyN(io.Discard, socket, int64(preface))
		frames := h2.NewFramer(nil, socket)
		frames.ReadMetaHeaders = hpack.NewDecoder(initialTableSize, nil)
		for {
			f, err := frames.ReadFrame()
			if err != nil || !p.note(f) {
				return
			}
		}
	}()
	return p
}

// note reports whether to read on.
func (p *peer) note(f h2.Frame) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	id := f.Header().StreamID
	text := fmt.Sprintf("%v %d", f.Header().Type, id)
	switch f := f.(type) {
	case *h2.MetaHeadersFrame:
		for _, field := range f.Fields {
			text += " " + field.Name + "=" + field.Value
		}
	case *h2.DataFrame:
		p.data[id] += len(f.Data())
		text += fmt.Sprintf(" %.20q", f.Data())
	case *h2.RSTStreamFrame:
		text += " " + f.ErrCode.String()
	case *h2.GoAwayFrame:
		text = fmt.Sprintf("GOAWAY %d %v", f.LastStreamID, f.ErrCode)
	case *h2.WindowUpdateFrame:
		text += fmt.Sprint(" ", f.Increment)
	case *h2.SettingsFrame:
		for i := range f.NumSettings() {
			text += fmt.Sprint(" ", f.Setting(i))
		}
	}
	if h := f.Header(); h.Flags&1 != 0 && id == 0 {
		text += " ack"
	} else if h.Flags&1 != 0 {
		text += " end"
	}
	p.seen = append(p.seen, text)
	return !p.deaf
}

// frames returns what has come since the last call.
func (p *peer) frames() []string {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	seen := p.seen
	p.seen = nil
	return seen
}

func (p *peer) expect(want ...string) {
	p.t.Helper()
	equal(p.t, p.frames(), want)
}

func (p *peer) received(id uint32) int {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.data[id]
}

// stopReading takes effect after one more frame.
func (p *peer) stopReading() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.deaf = true
}

// block encodes fields that are written as name=value.
func (p *peer) block(fields ...string) []byte {
	p.encoded.Reset()
	for _, f := range fields {
		name, value, _ := strings.Cut(f, "=")
		_ = p.encoder.WriteField(hpack.HeaderField{Name: name, Value: value})
	}
	return p.encoded.Bytes()
}

func (p *peer) headers(id uint32, end bool, fields ...string) {
	block := p.block(fields...)
	n := min(len(block), maxFrameLen)
	_ = p.WriteHeaders(h2.HeadersFrameParam{StreamID: id, BlockFragment: block[:n], EndStream: end, EndHeaders: n == len(block)})
	for block = block[n:]; len(block) > 0; block = block[n:] {
		n = min(len(block), maxFrameLen)
		_ = p.WriteContinuation(id, n == len(block), block[:n])
	}
}

func (p *peer) send(id uint32, end bool, data string) { _ = p.WriteData(id, end, []byte(data)) }

func (p *peer) raw(kind h2.FrameType, flags h2.Flags, id uint32, payload ...byte) {
	_ = p.WriteRawFrame(kind, flags, id, payload)
}

func (p *peer) set(id h2.SettingID, value uint32) {
	_ = p.WriteSettings(h2.Setting{ID: id, Val: value})
}

func head(method string, more ...string) []string {
	return append([]string{":method=" + method, ":scheme=http", ":authority=a", ":path=/"}, more...)
}

func (p *peer) get(id uint32, more ...string)  { p.headers(id, true, head("GET", more...)...) }
func (p *peer) post(id uint32, more ...string) { p.headers(id, false, head("POST", more...)...) }

// serveSocket runs a server, and returns Serve's result.
func serveSocket(t testing.TB, socket net.Conn, o *Options, h handler) (*ServerConn, <-chan error) {
	c, result, done := NewServerConn(socket, nil, o), make(chan error, 1), make(chan struct{})
	go func() {
		defer close(done)
		defer socket.Close()
		result <- c.Serve(h)
	}()
	t.Cleanup(func() {
		socket.Close()
		<-done
	})
	return c, result
}

// playClient returns a peer that has exchanged greetings with a server.
func playClient(t *testing.T, text string, h handler) (*peer, *ServerConn, <-chan error) {
	near, far := net.Pipe()
	c, result := serveSocket(t, far, options(t, text), h)
	p := newPeer(t, near, 0)
	_, _ = io.WriteString(near, h2.ClientPreface)
	p.greet()
	return p, c, result
}

// playServer returns a peer that has exchanged greetings with a client.
func playServer(t *testing.T, text string) (*peer, *ClientConn, *observer) {
	near, far := net.Pipe()
	o := newObserver()
	c := NewClientConn(near, o, options(t, text))
	t.Cleanup(func() { c.Close() })
	p := newPeer(t, far, len(h2.ClientPreface))
	p.greet()
	return p, c, o
}

func (p *peer) greet() {
	_ = p.WriteSettings()
	_ = p.WriteSettingsAck()
	p.greeting = p.frames()
}

// pair connects a client to a server, in memory.
func pair(t testing.TB, text string, h handler) *ClientConn {
	near, far := net.Pipe()
	serveSocket(t, far, options(t, text), h)
	return clientOn(t, near, text)
}

func clientOn(t testing.TB, socket net.Conn, text string) *ClientConn {
	c := NewClientConn(socket, newObserver(), options(t, text))
	t.Cleanup(func() { c.Close() })
	must(t, c.AwaitCapacity(t.Context()))
	return c
}

func request(t testing.TB, method, path string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(t.Context(), method, "http://a"+path, body)
	must(t, err)
	return req
}

// outcome is all that a request has led to.
type outcome struct {
	resp *http.Response
	body string
	err  error
}

func fetch(c http.RoundTripper, req *http.Request) outcome {
	resp, err := c.RoundTrip(req)
	if err != nil {
		return outcome{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return outcome{resp, string(body), err}
}

// begin starts a request in a bubble, and returns when it waits.
func begin(c *ClientConn, req *http.Request) <-chan outcome {
	result := make(chan outcome, 1)
	go func() { result <- fetch(c, req) }()
	synctest.Wait()
	return result
}
