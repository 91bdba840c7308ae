package http2

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	h2 "golang.org/x/net/http2"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/test/bubble"
)

// endless sends until the stream fails, and counts what it has sent.
func endless(sent *atomic.Int64) handler {
	return func(s httpio.ServerStream) {
		_ = s.WriteHead(http.StatusOK, nil, false)
		for piece := make([]byte, 4<<10); ; sent.Add(int64(len(piece))) {
			if _, err := s.Write(piece); err != nil {
				return
			}
		}
	}
}

func TestSenderKeepsToBothWindows(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, _, _ := playClient(t, "", endless(new(atomic.Int64)))
		p.set(h2.SettingInitialWindowSize, 3)
		p.get(1)
		equal(t, p.received(1), 3)
		p.set(h2.SettingInitialWindowSize, 1) // the window is now -2
		_ = p.WriteWindowUpdate(1, 3)
		equal(t, p.received(1), 4)
		p.set(h2.SettingInitialWindowSize, 1<<20)
		equal(t, p.received(1), initialWindow)

		p.frames()
		p.get(3)
		p.expect("HEADERS 3 :status=200") // a head needs no window
		for range 4 {
			_ = p.WriteWindowUpdate(0, 10)
			synctest.Wait()
		}
		equal(t, []int{p.received(1), p.received(3)}, []int{initialWindow + 20, 20}) // they take turns
	})
}

func TestResetFreesAStreamWhoseClientDoesNotRead(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var sent atomic.Int64
		streams, returned := make(chan httpio.ServerStream, 1), make(chan struct{})
		p, _, _ := playClient(t, "", func(s httpio.ServerStream) {
			defer close(returned)
			streams <- s
			endless(&sent)(s)
		})
		p.set(h2.SettingInitialWindowSize, 1<<30)
		_ = p.WriteWindowUpdate(0, 1<<30)
		p.frames()
		p.stopReading()
		p.get(1)
		synctest.Wait()
		if n := sent.Load(); n > 3*outputLimit {
			t.Errorf("%d bytes are queued", n)
		}
		(<-streams).Reset()
		<-returned
	})
}

func TestStalledStreamsHoldLittleAndHoldUpNobody(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		const stalled, budget = 20, 1 << 20
		var sent atomic.Int64
		c := pair(t, "initial_connection_window_size {value: 1048576}", endless(&sent))
		read := func(n int64) {
			resp, err := c.RoundTrip(request(t, "GET", "/", nil))
			must(t, err)
			_, err = io.CopyN(io.Discard, resp.Body, n)
			must(t, err)
			synctest.Wait()
			sent.Add(-n)
		}
		for range stalled {
			read(0)
		}
		if n := sent.Load(); n > stalled*initialWindow {
			t.Errorf("streams that were never read hold %d bytes", n)
		}
		for range stalled {
			read(1 << 20)
		}
		if n := sent.Load(); n > 2*stalled*initialWindow+budget {
			t.Errorf("with streams that stalled after a fast start, %d bytes are held", n)
		}
	})
}

func TestWindowGrowsForAFastReaderUnlessConfigured(t *testing.T) {
	for text, grows := range map[string]bool{"": true, "initial_stream_window_size {value: 100000}": false} {
		bubble.Test(t, func(t *testing.T) {
			c := pair(t, text, endless(new(atomic.Int64)))
			resp, err := c.RoundTrip(request(t, "GET", "/", nil))
			must(t, err)
			_, err = io.CopyN(io.Discard, resp.Body, 4<<20)
			must(t, err)
			synctest.Wait()
			equal(t, resp.Body.(responseBody).s.window.size > 100000, grows)
			resp.Body.Close()
			synctest.Wait()
			equal(t, c.growth, int64(c.options.connectionWindow))
		})
	}
}

func TestManyStreamsThroughSmallWindows(t *testing.T) {
	c := pair(t, `initial_stream_window_size {value: 65535} initial_connection_window_size {value: 65535}
		max_outbound_frames {value: 200}`, echo)
	var all sync.WaitGroup
	for i := range 40 {
		all.Go(func() {
			body := bytes.Repeat([]byte{byte(i), 1, 2}, i*4000)
			if got := fetch(c, request(t, "POST", "/", bytes.NewReader(body))); got.err != nil || got.body != string(body) {
				t.Errorf("%d of %d bytes came back: %v", len(got.body), len(body), got.err)
			}
		})
	}
	all.Wait()
}

func TestClosedRequestBodyLeavesTheResponseAlone(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, _, _ := playClient(t, "", func(s httpio.ServerStream) {
			body := s.Request().Body
			time.AfterFunc(time.Millisecond, func() { body.Close() })
			if _, err := body.Read(make([]byte, 1)); !errors.Is(err, httpio.ErrStreamClosed) {
				t.Errorf("Read gives %v", err)
			}
			_ = s.WriteHead(http.StatusOK, nil, true)
		})
		p.post(1)
		time.Sleep(time.Second)
		p.expect("HEADERS 1 :status=200 end", "RST_STREAM 1 NO_ERROR")
	})
}

func TestBufferFollowsItsBytes(t *testing.T) {
	var b buffer
	var want bytes.Buffer
	for i := range 50_000 {
		b.write([]byte{byte(i)})
		want.WriteByte(byte(i))
	}
	held := 0
	for c := b.first; c != nil; c = c.next {
		held += cap(c.bytes)
	}
	if held > b.len+maxFrameLen {
		t.Errorf("%d bytes take %d", b.len, held)
	}
	got := make([]byte, 60_000)
	n := b.read(got[:777])
	n += b.read(got[n:])
	if !bytes.Equal(got[:n], want.Bytes()) || b.first != nil {
		t.Errorf("%d bytes came back, changed or with a chunk left", n)
	}
}
