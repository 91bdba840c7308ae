// Package logqueue stands between a server and its log handler, so that a reader of the log that has stalled holds up
// nothing.
//
// Records wait in a bounded queue, and one goroutine, which exists only while there are some, hands them on in order.
// What does not fit is dropped and counted, and the log says so once it flows again.
package logqueue

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/base/guard"
)

const (
	// maxBytes is about how much memory the waiting records may take.
	maxBytes    = 8 << 20
	recordBytes = 384 // a record without its texts
	// flushLimit is how long Flush waits for the handler.
	flushLimit = time.Second
)

// Queue holds the records that a handler has not taken yet.
type Queue struct {
	root    slog.Handler
	dropped atomic.Uint64

	mu         sync.Mutex
	waiting    []entry
	bytes      int           // of the records that are waiting or being handed on
	unreported int           // records that were dropped since the log last said so
	idle       chan struct{} // nil while no goroutine runs, and closed when it ends
}

type entry struct {
	to     slog.Handler
	record slog.Record
	bytes  int
}

// New returns an empty queue before a handler.
func New(to slog.Handler) *Queue { return &Queue{root: to} }

// Logger returns a logger that never waits for the handler.
func (q *Queue) Logger() *slog.Logger { return slog.New(handler{q.root, q}) }

// Dropped counts the records that were lost.
func (q *Queue) Dropped() uint64 { return q.dropped.Load() }

// Flush waits until the handler has taken every record, but for a second at most. If it gives up, the queue's goroutine
// lives on until the handler returns.
func (q *Queue) Flush() {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle == nil {
		return
	}
	select {
	case <-idle:
	case <-time.After(flushLimit):
	}
}

func (q *Queue) add(e entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes > 0 && q.bytes+e.bytes > maxBytes {
		q.unreported++
		q.dropped.Add(1)
		return
	}
	q.waiting = append(q.waiting, e)
	q.bytes += e.bytes
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.run()
	}
}

func (q *Queue) run() {
	var last entry
	for {
		next, ok := q.next(last.bytes)
		if !ok {
			return
		}
		q.handOn(next)
		last = next
	}
}

// next gives back the room of the record that was handed on, and takes another. If there is none, the queue is idle.
func (q *Queue) next(freed int) (e entry, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.bytes -= freed
	if q.unreported > 0 && q.bytes <= maxBytes/2 { // not sooner, or notices would take all that a slow reader can
		notice := slog.NewRecord(time.Now(), slog.LevelError, "log lines were dropped, because the log's reader was too slow", 0)
		notice.AddAttrs(slog.Int("count", q.unreported))
		q.waiting = append(q.waiting, entry{to: q.root, record: notice})
		q.unreported = 0
	}
	if len(q.waiting) == 0 {
		close(q.idle)
		q.waiting, q.idle = nil, nil
		return entry{}, false
	}
	e, q.waiting[0] = q.waiting[0], entry{}
	q.waiting = q.waiting[1:]
	return e, true
}

func (q *Queue) handOn(e entry) {
	// A handler is the embedder's code, and there is nowhere to log its fault.
	var err error
	if p := guard.Run(func() { err = e.to.Handle(context.Background(), e.record) }); p != nil || err != nil {
		q.dropped.Add(1)
	}
}

type handler struct {
	to    slog.Handler
	queue *Queue
}

func (h handler) Enabled(ctx context.Context, level slog.Level) bool { return h.to.Enabled(ctx, level) }
func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.to.WithAttrs(attrs), h.queue}
}
func (h handler) WithGroup(name string) slog.Handler { return handler{h.to.WithGroup(name), h.queue} }

func (h handler) Handle(_ context.Context, r slog.Record) error {
	e := entry{h.to, slog.NewRecord(r.Time, r.Level, r.Message, r.PC), recordBytes + len(r.Message)}
	for a := range r.Attrs {
		e.record.AddAttrs(e.freeze(a))
	}
	h.queue.add(e)
	return nil
}

// freeze returns an attribute that its caller can no longer change, and counts its size.
func (e *entry) freeze(a slog.Attr) slog.Attr {
	a.Value = a.Value.Resolve()
	switch a.Value.Kind() {
	case slog.KindString:
		e.bytes += len(a.Value.String())
	case slog.KindGroup:
		members := slices.Clone(a.Value.Group())
		for i := range members {
			members[i] = e.freeze(members[i])
		}
		a.Value = slog.GroupValue(members...)
	case slog.KindAny:
		text := fmt.Sprintf("%+v", a.Value.Any())
		e.bytes += len(text)
		switch v := a.Value.Any().(type) {
		case nil, error: // an error stays, for errors.As
		case []byte:
			a.Value = slog.StringValue(string(v))
		case []string:
			a.Value = slog.AnyValue(slices.Clone(v))
		default:
			a.Value = slog.StringValue(text)
		}
	default:
	}
	return a
}
