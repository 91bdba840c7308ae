package router

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/upstream"
)

// mirrorSlack is how many bytes all the backlogs of a router may hold beyond their routes' buffer limits.
const mirrorSlack = 32 << 20

// backlog is the body of a mirrored request: what the original's host has been given, and the mirror has yet to take. The
// original never waits for it, so a mirror that falls too far behind is abandoned.
type backlog struct {
	of      *copies
	cancel  context.CancelCauseFunc // of the mirrored request
	trailer http.Header             // of that too; it belongs to the reader

	mu       sync.Mutex
	changed  sync.Cond
	data     bytes.Buffer
	borrowed int64       // of mirrorSlack, until data has been emptied
	arrived  http.Header // the original's trailers
	timeout  *time.Timer // set once the original's body has ended
	closed   bool        // nothing more is read
	finished bool        // the mirrored request is over
}

func newBacklog(of *copies, cancel context.CancelCauseFunc) *backlog {
	b := &backlog{of: of, cancel: cancel}
	b.changed.L = &b.mu
	if of.trailer != nil {
		b.trailer = http.Header{}
	}
	return b
}

// add takes a piece of the original's body.
func (b *backlog) add(piece []byte, last bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.changed.Broadcast()
	if last && !b.finished { // also if the mirror takes no more, since it may never answer
		b.arrived = httpio.CloneHeader(b.of.trailer)
		b.timeout = time.AfterFunc(b.of.timeout, func() { b.cancel(upstream.ErrTimeout) })
	}
	if b.closed {
		return
	}
	if more := int64(b.data.Len()+len(piece)) - b.of.limit - b.borrowed; more > 0 {
		b.borrowed += more
		if b.of.owner.lent.Add(more) > mirrorSlack {
			b.of.abandoned.Add(1)
			b.cancel(nil) // first, or the host would get the blame
			b.drop()
			return
		}
	}
	b.data.Write(piece)
}

func (b *backlog) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !b.closed && b.data.Len() == 0 && b.timeout == nil {
		b.changed.Wait()
	}
	if b.closed {
		return 0, httpio.ErrStreamClosed
	}
	n := copy(p, b.data.Next(len(p)))
	if b.data.Len() > 0 {
		return n, nil
	}
	if b.borrowed > 0 {
		b.release()
	}
	if b.timeout == nil {
		return n, nil
	}
	maps.Copy(b.trailer, b.arrived)
	return n, io.EOF
}

func (b *backlog) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.drop()
	return nil
}

// finish ends the mirrored request, unless it has ended.
func (b *backlog) finish() {
	b.cancel(nil)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.finished = true
	if b.timeout != nil {
		b.timeout.Stop()
	}
	b.drop()
}

func (b *backlog) drop() {
	b.closed = true
	b.release()
	b.changed.Broadcast()
}

func (b *backlog) release() {
	b.of.owner.lent.Add(-b.borrowed)
	b.data, b.borrowed = bytes.Buffer{}, 0
}
