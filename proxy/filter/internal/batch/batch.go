// Package batch queues log entries and spans for a collector, so that no request waits for one.
//
// A queue holds encoded entries, up to a limit in bytes. It owns a goroutine only while it sends, and sends one batch at
// a time. Each entry is counted once, as sent or as dropped.
package batch

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/callout"
)

const (
	maxWaiting = 4 << 20 // bytes
	maxBatch   = 1 << 20 // well below what gRPC servers accept
	lastFlush  = time.Second

	// Timeout is how long a batch may take, unless the collector's configuration says otherwise.
	Timeout = 10 * time.Second
)

var errFull = errors.New("the queue is full: the collector takes less than there is to send")

// Options configures a queue.
type Options struct {
	// What names the entries in the log, as in "spans".
	What string
	// Entries are sent when the first has waited for Interval, or when they have Size bytes.
	Interval time.Duration
	Size     int
	// Limit, unless 0, is how many entries may wait.
	Limit         int
	Sent, Dropped *atomic.Uint64
	// Send must return when the context ends. It returns how many entries the collector refused of a batch that it took.
	Send func(ctx context.Context, entries [][]byte) (refused int, err error)
	// Stop, if set, is called after the last Send.
	Stop func(ctx context.Context)
}

// Queue suits any goroutine.
type Queue struct {
	opts     Options
	failures *callout.FailureLog
	ctx      context.Context
	cancel   context.CancelFunc
	flushing sync.WaitGroup

	mu       sync.Mutex
	entries  [][]byte
	size     int
	timer    *time.Timer // set from the first entry until a flush leaves none
	overflow bool        // since the last flush
	closed   bool
}

type key struct{ typeURL, config string }

// Open returns the queue that all the server's filters with this configuration share. It returns nil if it has failed the report.
func Open(ctx *filter.TelemetryContext, config *anypb.Any, opts Options) *Queue {
	q, release, err := lds.Output(ctx.FilterContext, key{config.GetTypeUrl(), string(config.GetValue())}, func() (*Queue, error) {
		return newQueue(opts, callout.NewFailureLog(ctx.Logger, opts.What+" were dropped")), nil
	})
	if err != nil {
		ctx.Report.Fail("", err)
		return nil
	}
	ctx.OnClose(release)
	return q
}

func newQueue(opts Options, failures *callout.FailureLog) *Queue {
	q := &Queue{opts: opts, failures: failures}
	q.ctx, q.cancel = context.WithCancel(context.Background())
	return q
}

// AddMessage queues the encoding of a message.
func (q *Queue) AddMessage(m proto.Message) { q.Add(proto.Marshal(m)) }

// Add queues an entry, or counts one that could not be encoded.
func (q *Queue) Add(entry []byte, err error) {
	if err != nil {
		q.drop(1, err)
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	limit := q.opts.Limit
	if q.closed || q.size+len(entry) > maxWaiting || limit > 0 && len(q.entries) >= limit {
		q.opts.Dropped.Add(1)
		q.overflow = true
		return
	}
	q.entries = append(q.entries, entry)
	q.size += len(entry)
	if q.timer == nil {
		q.flushing.Add(1)
		q.timer = time.AfterFunc(q.opts.Interval, q.flush)
	}
	if q.due() {
		q.hurry()
	}
}

// due needs the lock, as hurry does.
func (q *Queue) due() bool {
	return q.closed || q.size >= min(q.opts.Size, maxBatch) || q.opts.Limit > 0 && 2*len(q.entries) >= q.opts.Limit
}

// hurry does nothing while a flush runs.
func (q *Queue) hurry() {
	if q.timer != nil && q.timer.Stop() {
		q.timer.Reset(0)
	}
}

func (q *Queue) flush() {
	q.mu.Lock()
	entries, overflow := q.entries, q.overflow
	q.entries, q.size, q.overflow = nil, 0, false
	q.mu.Unlock()
	if overflow {
		q.failures.Note(errFull)
	}
	for len(entries) > 0 {
		n, size := 1, len(entries[0])
		for n < len(entries) && size+len(entries[n]) <= maxBatch {
			size += len(entries[n])
			n++
		}
		q.send(entries[:n])
		entries = entries[n:]
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case len(q.entries) == 0:
		q.timer = nil
		q.flushing.Done()
	case q.due():
		q.timer.Reset(0)
	default:
		q.timer.Reset(q.opts.Interval)
	}
}

func (q *Queue) send(entries [][]byte) {
	refused, err := q.opts.Send(q.ctx, entries)
	if err != nil {
		q.drop(len(entries), err)
		return
	}
	refused = min(max(refused, 0), len(entries))
	q.opts.Sent.Add(uint64(len(entries) - refused))
	if refused > 0 {
		q.drop(refused, errors.New("the collector refused a part of a batch"))
	}
}

func (q *Queue) drop(n int, why error) {
	q.opts.Dropped.Add(uint64(n))
	q.failures.Note(why)
}

// Close gives what is waiting a moment to be sent.
func (q *Queue) Close() error {
	defer q.cancel()
	defer time.AfterFunc(lastFlush, q.cancel).Stop()
	q.mu.Lock()
	q.closed = true
	q.hurry()
	q.mu.Unlock()
	q.flushing.Wait()
	if q.opts.Stop != nil {
		q.opts.Stop(q.ctx)
	}
	return nil
}
