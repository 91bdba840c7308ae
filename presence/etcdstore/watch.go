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
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hearth/hearth/presence"
)

const pageSize = 5000 // keys in one read of the first state

// Watch implements presence.Store.
//
// A quiet etcd watch proves nothing: the connection may be dead, or the member
// behind. So Watch also keeps making a linearizable read of the few session
// keys, and extends Update.Expires only when the watch has caught up with one.
// Nor does a key prove its process alive, so it asks how much is left of each lease.
func (s *Store) Watch(ctx context.Context, apply func(presence.Update)) error {
	var polling sync.WaitGroup
	defer polling.Wait()
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()

	pl := &poller{store: s, polls: make(chan poll), dated: make(chan struct{})}
	m := &mirror{store: s, sessions: map[string]liveSession{}, terms: map[string]string{}}
	entries, err := m.load(ctx)
	if err == nil {
		pl.renewals.ask(ctx, s.client, m.leases(), s.timing.trust/pollsPerTrust)
		m.date(pl.renewals.take())
		apply(m.update(true, entries))
		loaded := m.revision
		polling.Go(func() { pl.run(ctx, loaded) })
		err = m.follow(ctx, pl, apply)
	}
	return fmt.Errorf("etcdstore: %w", err)
}

// mirror is what one Watch has delivered.
type mirror struct {
	store     *Store
	revision  int64 // of the last change seen
	sessions  map[string]liveSession
	terms     map[string]string // by session
	confirmed time.Time         // it has all that the sessions wrote before this
	term      uint64            // the highest of raft's terms seen
}

type liveSession struct {
	lease   clientv3.LeaseID
	created int64     // the revision
	renewed time.Time // see presence.Update.Renewed; zero if not known
}

func (m *mirror) leases() map[string]clientv3.LeaseID {
	leases := make(map[string]clientv3.LeaseID, len(m.sessions))
	for id, sn := range m.sessions {
		leases[id] = sn.lease
	}
	return leases
}

// date takes the renewals that the sessions' own processes made. A session with
// no term is an earlier release's, of which no more can be known.
func (m *mirror) date(renewals map[string]renewal) {
	for id, r := range renewals {
		if sn, live := m.sessions[id]; live && cmp.Or(m.terms[id], r.term) == r.term && r.after.After(sn.renewed) {
			sn.renewed = r.after
			m.sessions[id] = sn
		}
	}
}

// load reads every key at one revision.
func (m *mirror) load(ctx context.Context) ([]presence.Entry, error) {
	s := m.store
	check, cancel := context.WithTimeout(ctx, s.timing.lease)
	defer cancel()
	if _, err := s.checkFormat(check); err != nil {
		return nil, err
	}
	asked := time.Now()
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
			m.confirmed = asked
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
		} else if _, known := m.sessions[id]; !known { // so it joined after what is confirmed
			m.sessions[id] = liveSession{lease: clientv3.LeaseID(kv.Lease), created: kv.CreateRevision, renewed: m.confirmed}
		}
	}
	if id, ok := strings.CutPrefix(string(kv.Key), m.store.terms); ok {
		if deleted {
			delete(m.terms, id)
		} else {
			m.terms[id] = string(kv.Value)
		}
	}
	return entries
}

func (m *mirror) update(reset bool, entries []presence.Entry) presence.Update {
	renewed := make(map[string]time.Time, len(m.sessions))
	for id, sn := range m.sessions {
		renewed[id] = sn.renewed
		if sn.renewed.After(m.confirmed) {
			renewed[id] = m.confirmed
		}
	}
	return presence.Update{
		Reset: reset, Entries: entries, Sessions: slices.Collect(maps.Keys(m.sessions)), Renewed: renewed,
		Expires: m.confirmed.Add(m.store.timing.trust), Lease: m.store.timing.lease,
	}
}

// follow delivers changes until it fails, or goes unconfirmed for a whole lease.
func (m *mirror) follow(ctx context.Context, pl *poller, apply func(presence.Update)) error {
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
		case <-pl.dated:
		case p := <-pl.polls:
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
			if asked := waiting[0].asked; asked.After(m.confirmed) {
				m.confirmed = asked
			}
			giveUp.Reset(s.timing.lease)
			waiting = waiting[1:]
		}
		m.date(pl.renewals.take())
		u := m.update(false, entries)
		u.Unsteady = unsteady || len(waiting) > pollsPerTrust/2 // the watch lags, and may lack a new session
		apply(u)
	}
}

// reached reports whether the mirror has seen every write of the sessions that
// p found alive, and the end of each one that it did not.
func (m *mirror) reached(p poll) bool {
	for id, sn := range m.sessions {
		if _, found := p.sessions[id]; sn.created <= p.revision && !found {
			return false
		}
	}
	return m.revision >= p.written
}
