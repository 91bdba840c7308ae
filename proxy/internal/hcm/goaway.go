package hcm

import (
	"io"
	"sync"
)

// notice is a GOAWAY frame with no error and the highest stream number. It asks the client to open no more streams, and
// refuses none of those that are already on their way (RFC 9113, section 6.8).
const notice = "\x00\x00\x08\x07\x00\x00\x00\x00\x00" + "\x7f\xff\xff\xff" + "\x00\x00\x00\x00"

// frameWriter follows the frames that net/http writes, to put the notice between two. net/http itself sends only the
// final GOAWAY.
type frameWriter struct {
	mu      sync.Mutex
	started bool // something has been written
	http1   bool
	header  [9]byte
	filled  int  // of the current frame's header
	left    int  // of its payload
	inBlock bool // a header block is open, which nothing may interrupt
	wanted  bool // the notice is due
	sent    bool // a GOAWAY has gone out, after which the stream number may not rise
}

func (f *frameWriter) write(to io.Writer, p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.started && len(p) > 0 {
		f.started, f.http1 = true, p[0] == 'H' // HTTP/2 starts with the length of its settings
	}
	n, err := to.Write(p)
	if !f.http1 && err == nil {
		f.follow(p)
		f.offer(to)
	}
	return n, err
}

// speaksHTTP2 is true from the server's settings on, and so before the first request.
func (f *frameWriter) speaksHTTP2() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.started && !f.http1
}

// warn sends the notice as soon as the stream of frames allows.
func (f *frameWriter) warn(to io.Writer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wanted = true
	f.offer(to)
}

func (f *frameWriter) offer(to io.Writer) {
	if f.wanted && !f.sent && f.started && !f.http1 && f.filled == 0 && f.left == 0 && !f.inBlock {
		f.sent = true
		_, _ = io.WriteString(to, notice) // net/http's next write fails too
	}
}

func (f *frameWriter) follow(p []byte) {
	const headers, goAway, continuation, endHeaders = 1, 7, 9, 4
	for len(p) > 0 {
		skipped := min(f.left, len(p))
		n := copy(f.header[f.filled:], p[skipped:])
		f.left, f.filled, p = f.left-skipped, f.filled+n, p[skipped+n:]
		if h := &f.header; f.filled == len(h) {
			f.filled, f.left = 0, int(h[0])<<16|int(h[1])<<8|int(h[2])
			f.inBlock = (h[3] == headers || h[3] == continuation) && h[4]&endHeaders == 0
			f.sent = f.sent || h[3] == goAway
		}
	}
}
