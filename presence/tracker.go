// Package presence tells a control plane built on go-control-plane which nodes
// are online, and stays right when instances of the control plane crash.
//
// A node is online only while one of its xDS streams is open on a process that
// is alive. Each stream is stored with the session of the process that holds
// it, and the Store knows which sessions are alive. So nothing needs to be
// written when a process dies, and no clock is compared between machines.
//
// Make a Tracker on a store from the subpackage boltstore (one instance) or
// etcdstore (many), give Tracker.Callbacks to the xDS server, and give
// ServerOptions to the gRPC server.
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
	// Describe returns a node's kind, and the id of its parent or "". It is
	// called once for each stream, on that stream's goroutine.
	Describe func(*corev3.Node) (kind, parent string)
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
// Close waits for the store.
type Tracker struct {
	store  Store
	opts   Options
	ledger *ledger // this instance's streams, on their way to the store
	view   *view   // what the store holds

	closing chan struct{} // asks the writer to finish its work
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
// go offline at once, and ends every Watch. It waits for the store for at most
// five seconds; after an error the session lapses as if the process had died.
// The callbacks keep calling the user's own, and track nothing more.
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
