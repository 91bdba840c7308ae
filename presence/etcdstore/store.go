// Package etcdstore keeps presence in etcd, for a control plane that runs as
// many instances. Each incarnation of an instance holds one etcd lease, however
// many nodes it serves.
//
// Under Options.Prefix, version 1 of the layout is:
//
//	v1/sessions/ID  one for each live session; ID is its lease in hexadecimal,
//	                and the value is the number of its last transaction
//	v1/terms/ID     under the same lease: the cluster and the raft term in which
//	                the session was last renewed; earlier releases write none
//	v1/entries/KEY  one for each record, with no lease
package etcdstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/hearth/hearth/presence"
)

const (
	defaultLease = 10 * time.Second
	// minLease leaves the two seconds that are a stock etcd's shortest lease.
	minLease = 4 * time.Second
	// expiryAllowance is for etcd to notice an expired lease, which it looks
	// for every 500 ms, and to commit the deletion.
	expiryAllowance = time.Second

	// A stock etcd takes 128 operations and 1.5 MiB in a transaction.
	maxTxnWrites = 120
	maxTxnBytes  = 512 << 10
)

// Options configures a Store. The zero value is usable. Instances that share a
// prefix must agree on Lease.
type Options struct {
	// Prefix is put before every key. The default is "/hearth/presence/".
	Prefix string
	// Lease is the longest that a dead instance's nodes are shown online. The
	// default is 10 seconds, and the least is 4. The lease taken from etcd is
	// shorter (6 seconds by default), to leave time for etcd to expire it and
	// for the other instances to hear of that.
	Lease time.Duration
}

// Store is a presence.Store in etcd.
type Store struct {
	client                                 *clientv3.Client
	prefix, root, sessions, terms, entries string // key prefixes
	timing                                 timing
	txns                                   atomic.Uint64 // the number of the last transaction

	mu     sync.Mutex
	joined map[string]*session // by ID, until they are known to have ended
}

var _ presence.Store = (*Store)(nil)

// timing divides Options.Lease. A healthy etcd drops a session's key at most ttl
// plus expiryAllowance after its process died, and a reader believes in a key for
// at most trust after it last asked etcd. The three add up to lease.
type timing struct {
	lease, ttl, trust time.Duration
}

func divide(lease time.Duration) timing {
	usable := lease - expiryAllowance
	ttl := (usable / 3 * 2).Truncate(time.Second) // etcd counts whole seconds
	return timing{lease: lease, ttl: ttl, trust: usable - ttl}
}

// Open returns a Store that talks to the cluster that cfg describes. etcd need
// not be up yet, unless cfg has a user name to log in with. Where cfg does
// not say otherwise, the client logs nothing, pings its connections, and tries
// to reconnect at least once a second.
func Open(cfg clientv3.Config, opts Options) (*Store, error) {
	lease := cmp.Or(opts.Lease, defaultLease)
	if lease < minLease {
		return nil, fmt.Errorf("etcdstore: Lease is %v, and must be at least %v", lease, minLease)
	}
	if cfg.Logger == nil && cfg.LogConfig == nil {
		cfg.Logger = zap.NewNop()
	}
	cfg.DialKeepAliveTime = cmp.Or(cfg.DialKeepAliveTime, 10*time.Second)
	cfg.DialKeepAliveTimeout = cmp.Or(cfg.DialKeepAliveTimeout, 5*time.Second)
	cfg.DialOptions = append([]grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 800 * time.Millisecond},
		MinConnectTimeout: 5 * time.Second,
	})}, cfg.DialOptions...)
	client, err := clientv3.New(cfg)
	if err != nil {
		return nil, fmt.Errorf("etcdstore: %w", err)
	}
	prefix := strings.TrimSuffix(cmp.Or(opts.Prefix, "/hearth/presence/"), "/") + "/"
	root := prefix + "v1/"
	return &Store{
		client: client, prefix: prefix, root: root, sessions: root + "sessions/", terms: root + "terms/", entries: root + "entries/",
		timing: divide(lease), joined: map[string]*session{},
	}, nil
}

// checkFormat fails if the prefix holds keys of a later layout. It returns etcd's term.
func (s *Store) checkFormat(ctx context.Context) (term string, err error) {
	resp, err := onAnyMember(ctx, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return s.client.Get(ctx, s.prefix+"v2/", clientv3.WithRange(s.prefix+"v:"), clientv3.WithLimit(1), clientv3.WithKeysOnly())
	})
	if err != nil {
		return "", fmt.Errorf("reading from %s: %w", strings.Join(s.client.Endpoints(), ", "), err)
	}
	for _, kv := range resp.Kvs {
		version, rest, _ := strings.Cut(strings.TrimPrefix(string(kv.Key), s.prefix+"v"), "/")
		// Keys with v1/ further down belong to a store with a longer prefix.
		if _, err := strconv.Atoi(version); err == nil && !strings.Contains("/"+rest, "/v1/") {
			return "", fmt.Errorf("the keys under %s have format %s, and this version reads only 1", s.prefix, version)
		}
	}
	return termOf(resp.Header), nil
}

// onAnyMember repeats a call that is slow to answer, with twice the patience
// each time, until ctx ends. The client sends each call to the next member, and
// a frozen one stays among them until a keepalive fails.
func onAnyMember[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	for patience := time.Second; ; patience *= 2 {
		attempt, cancel := context.WithTimeout(ctx, patience)
		result, err := call(attempt)
		slow := attempt.Err() != nil
		cancel()
		if err == nil || !slow || ctx.Err() != nil {
			return result, err
		}
	}
}

// Close closes the connections to etcd. Close the Tracker first.
func (s *Store) Close() error {
	if err := s.client.Close(); err != nil && !errors.Is(err, context.Canceled) {
		return fmt.Errorf("etcdstore: %w", err)
	}
	return nil
}
