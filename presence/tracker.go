package presence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
)

const (
	retryPause   = 250 * time.Millisecond // between attempts on a failing store
	closeTimeout = 5 * time.Second
)

// ErrClosed is what Tracker.Err returns after Close.
var ErrClosed = errors.New("presence: tracker closed")

// Options configures a Tracker. The zero value is usable. Instances that share
// a store should agree on History and Retention.
type Options struct {
	// Instance names this instance in its subscriptions. It need not be
	// unique. The default is the host name.
	Instance string
	// Identify returns the tenant and the id under which a stream is recorded.
	// The default is no tenant, and the node's own id. A stream with an empty
	// id is not tracked. ctx is the stream's, with its peer and metadata.
	//
	// Identify, Describe and Payload are called on the stream's goroutine, for
	// the first request that can be tracked.
	Identify func(ctx context.Context, node *corev3.Node) (tenant, id string)
	// Describe returns a node's kind, and the id of its parent in the same
	// tenant, or "".
	Describe func(*corev3.Node) (kind, parent string)
	// Payload returns up to 4 KiB to keep with a subscription, such as the
	// node's version. A longer one is left out, with a warning.
	Payload func(ctx context.Context, node *corev3.Node) []byte
	// History is how many ended subscriptions a node keeps. The default is 10.
	History int
	// Retention is how long a node stays listed once offline, counting only
	// time during which some instance runs. The default is 24 hours.
	Retention time.Duration
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Tracker records the streams of this instance in a Store, and reports the
// nodes of all instances. Its methods are safe for concurrent use, and only
// Forget and Close wait for the store.
type Tracker struct {
	store  Store
	opts   Options
	ledger *ledger // this instance's streams, on their way to the store
	view   *view   // what the store holds

	forgets chan forgetRequest // to the writer
	closing chan struct{}      // asks the writer to finish its work
	close   func() error
}

// New starts a Tracker. The store need not be reachable yet. Close the Tracker
// before the store.
func New(store Store, opts Options) (*Tracker, error) {
	switch {
	case store == nil:
		return nil, errors.New("presence: no store")
	case opts.History < 0:
		return nil, fmt.Errorf("presence: History is negative: %d", opts.History)
	case opts.Retention < 0:
		return nil, fmt.Errorf("presence: Retention is negative: %v", opts.Retention)
	}
	if opts.Instance == "" {
		opts.Instance, _ = os.Hostname() // only a label, so it may stay empty
	}
	opts.History = cmp.Or(opts.History, 10)
	opts.Retention = cmp.Or(opts.Retention, 24*time.Hour)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())

	t := &Tracker{
		store:   store,
		opts:    opts,
		ledger:  newLedger(clip(opts.Instance, maxNameBytes)),
		view:    newView(opts.Logger),
		forgets: make(chan forgetRequest),
		closing: make(chan struct{}),
	}
	ctx, cancel := context.WithCancel(context.Background())
	var following sync.WaitGroup
	following.Go(func() { t.follow(ctx) })
	written := make(chan error, 1)
	go func() { written <- t.write(ctx) }()

	t.close = sync.OnceValue(func() error {
		t.view.close()
		t.ledger.close()
		close(t.closing)
		giveUp := time.AfterFunc(closeTimeout, cancel)
		defer giveUp.Stop()
		err := <-written
		cancel()
		following.Wait()
		if err != nil {
			return fmt.Errorf("presence: recording the shutdown: %w", err)
		}
		return nil
	})
	return t, nil
}

// Close ends this instance's subscriptions and its session, so that its nodes
// go offline at once, and ends every Watch and Export. It waits for the store
// for at most five seconds; after an error the session lapses as if the process
// had died. The callbacks keep calling the user's own, and track nothing more.
func (t *Tracker) Close() error { return t.close() }

// follow keeps the view current until ctx ends.
func (t *Tracker) follow(ctx context.Context) {
	for {
		err := t.store.Watch(ctx, t.view.apply)
		if ctx.Err() != nil {
			return
		}
		t.view.readFailed(err)
		if !sleep(ctx, retryPause) {
			return
		}
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
