package etcdstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hearth/hearth/presence"
)

const (
	pageSize = 5000 // keys in one read of the first state
	// pollsPerTrust is how many times etcd is asked within one timing.trust.
	pollsPerTrust = 4
)

// Watch implements presence.Store.
//
// A quiet etcd watch proves nothing: the connection may be dead, or the member
// behind. So Watch also keeps making a linearizable read of the few session
// keys, and extends Update.Expires only when the watch has caught up with one.
func (s *Store) Watch(ctx context.Context, apply func(presence.Update)) error {
	var polling sync.WaitGroup
	defer polling.Wait()
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()

	m := &mirror{store: s, sessions: map[string]int64{}}
	entries, err := m.load(ctx)
	if err == nil {
		apply(m.update(true, entries))
		polls := make(chan poll)
		loaded := m.revision
		polling.Go(func() { s.poll(ctx, loaded, polls) })
		err = m.follow(ctx, polls, apply)
	}
	return fmt.Errorf("etcdstore: %w", err)
}

// mirror is what one Watch has delivered.
type mirror struct {
	store    *Store
	revision int64            // of the last change seen
	sessions map[string]int64 // the live ones, with the revision that created each
	expires  time.Time
	term     uint64 // the highest of raft's terms seen
}

// load reads every key at one revision.
func (m *mirror) load(ctx context.Context) ([]presence.Entry, error) {
	s := m.store
	check, cancel := context.WithTimeout(ctx, s.timing.lease)
	defer cancel()
	if err := s.checkFormat(check); err != nil {
		return nil, err
	}
	m.expires = time.Now().Add(s.timing.trust)
	var entries []presence.Entry
	for from, end := s.root, clientv3.GetPrefixRangeEnd(s.root); ; {
		attempt, cancel := context.WithTimeout(ctx, s.timing.lease)
		page, err := onAnyMember(attempt, func(ctx context.Context) (*clientv3.GetResponse, error) {
			return s.client.Get(ctx, from, clientv3.WithRange(end), clientv3.WithLimit(pageSize), clientv3.WithRev(m.revision))
		})
		cancel()
		if err != nil {
			return nil, fmt.Errorf("reading from %s: %w", strings.Join(s.client.Endpoints(), ", "), err)
		}
		m.revision = cmp.Or(m.revision, page.Header.Revision)
		m.term = max(m.term, page.Header.RaftTerm)
		for _, kv := range page.Kvs {
			entries = m.see(entries, kv, false)
		}
		if !page.More {
			return entries, nil
		}
		from = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
	}
}

// see notes a session's key, or appends an entry's.
func (m *mirror) see(entries []presence.Entry, kv *mvccpb.KeyValue, deleted bool) []presence.Entry {
	m.revision = max(m.revision, kv.ModRevision)
	if key, ok := strings.CutPrefix(string(kv.Key), m.store.entries); ok {
		return append(entries, presence.Entry{Key: key, Value: kv.Value, Created: kv.CreateRevision, Revision: kv.ModRevision})
	}
	if id, ok := strings.CutPrefix(string(kv.Key), m.store.sessions); ok {
		// A key without a lease, as a copied one is, would never expire.
		if deleted || kv.Lease == 0 {
			delete(m.sessions, id)
		} else {
			m.sessions[id] = kv.CreateRevision
		}
	}
	return entries
}

func (m *mirror) update(reset bool, entries []presence.Entry) presence.Update {
	return presence.Update{Reset: reset, Entries: entries, Sessions: slices.Collect(maps.Keys(m.sessions)), Expires: m.expires, Lease: m.store.timing.lease}
}

// follow delivers changes until it fails, or goes unconfirmed for a whole lease.
func (m *mirror) follow(ctx context.Context, polls <-chan poll, apply func(presence.Update)) error {
	s := m.store
	// Watch blocks until etcd answers, so giving up has to end its context.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	giveUp := time.AfterFunc(s.timing.lease, func() { cancel(errors.New("etcd has stopped answering")) })
	defer giveUp.Stop()
	changes := s.client.Watch(ctx, s.root, clientv3.WithPrefix(), clientv3.WithRev(m.revision+1))

	var waiting []poll // that the watch has yet to catch up with
	for {
		var entries []presence.Entry
		var unsteady bool
		select {
		case resp, ok := <-changes:
			if !ok || resp.Err() != nil {
				return cmp.Or(context.Cause(ctx), resp.Err(), errors.New("the watch was closed"))
			}
			for _, e := range resp.Events {
				entries = m.see(entries, e.Kv, e.Type == clientv3.EventTypeDelete)
			}
		case p := <-polls:
			if p.wentBack {
				return errors.New("etcd's revision went back, as after a restore")
			}
			// A member that is frozen or a new leader can cost a session its lease.
			unsteady = p.failed || p.term > m.term
			if !p.failed {
				m.term = max(m.term, p.term)
				waiting = append(waiting, p)
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		for len(waiting) > 0 && m.reached(waiting[0]) {
			if expires := waiting[0].asked.Add(s.timing.trust); expires.After(m.expires) {
				m.expires = expires
			}
			giveUp.Reset(s.timing.lease)
			waiting = waiting[1:]
		}
		u := m.update(false, entries)
		u.Unsteady = unsteady || len(waiting) > pollsPerTrust/2 // the watch lags, and may lack a new session
		apply(u)
	}
}

// poll is the session keys at one revision.
type poll struct {
	asked    time.Time // taken before the request, so the answer is no older
	failed   bool      // nothing else is set
	revision int64
	term     uint64
	wentBack bool            // revision is below that of an earlier read
	sessions map[string]bool // the live ones
	written  int64           // the last revision at which one of them wrote
}

// reached reports whether the mirror has seen every write of the sessions that
// p found alive, and the end of each one that it did not.
func (m *mirror) reached(p poll) bool {
	for id, created := range m.sessions {
		if created <= p.revision && !p.sessions[id] {
			return false
		}
	}
	return m.revision >= p.written
}

// poll reads the session keys until ctx ends. Reads overlap, so that one sent to
// a frozen member delays no other.
func (s *Store) poll(ctx context.Context, loaded int64, polls chan<- poll) {
	var reading sync.WaitGroup
	defer reading.Wait()
	var seen atomic.Int64 // the revision of a read that has finished
	seen.Store(loaded)
	tick := time.NewTicker(s.timing.trust / pollsPerTrust)
	defer tick.Stop()
	for {
		reading.Go(func() {
			p, err := s.readSessions(ctx, seen.Load())
			if err != nil {
				p = poll{failed: true}
			} else {
				seen.Store(p.revision)
			}
			select {
			case polls <- p:
			case <-ctx.Done():
			}
		})
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
	}
}

func (s *Store) readSessions(ctx context.Context, earlier int64) (poll, error) {
	p := poll{asked: time.Now(), sessions: map[string]bool{}}
	ctx, cancel := context.WithTimeout(ctx, s.timing.trust)
	defer cancel()
	resp, err := s.client.Get(ctx, s.sessions, clientv3.WithPrefix())
	if err != nil {
		return poll{}, err
	}
	p.revision, p.wentBack = resp.Header.Revision, resp.Header.Revision < earlier
	p.term = resp.Header.RaftTerm
	for _, kv := range resp.Kvs {
		p.sessions[strings.TrimPrefix(string(kv.Key), s.sessions)] = true
		p.written = max(p.written, kv.ModRevision)
	}
	return p, nil
}
