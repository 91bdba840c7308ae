package etcdstore

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// pollsPerTrust is how many times etcd is asked within one timing.trust.
const pollsPerTrust = 4

// poller keeps asking etcd about the sessions, for one Watch.
type poller struct {
	store    *Store
	polls    chan poll
	renewals renewals
	dated    chan struct{} // signalled when renewals has the answers that follow a poll
}

// poll is the session keys at one revision.
type poll struct {
	asked    time.Time // taken before the request, so the answer is no older
	failed   bool      // nothing else is set
	revision int64
	term     uint64
	wentBack bool                        // revision is below that of an earlier read
	sessions map[string]clientv3.LeaseID // the live ones
	written  int64                       // the last revision at which one of them wrote
}

// run reads the session keys and their leases until ctx ends. Reads overlap, so
// that one sent to a frozen member delays no other.
func (pl *poller) run(ctx context.Context, loaded int64) {
	s := pl.store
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
			case pl.polls <- p:
			case <-ctx.Done():
			}
			if len(p.sessions) == 0 {
				return
			}
			pl.renewals.ask(ctx, s.client, p.sessions, s.timing.trust)
			select {
			case pl.dated <- struct{}{}:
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
	p := poll{asked: time.Now(), sessions: map[string]clientv3.LeaseID{}}
	ctx, cancel := context.WithTimeout(ctx, s.timing.trust)
	defer cancel()
	resp, err := s.client.Get(ctx, s.sessions, clientv3.WithPrefix())
	if err != nil {
		return poll{}, err
	}
	p.revision, p.wentBack = resp.Header.Revision, resp.Header.Revision < earlier
	p.term = resp.Header.RaftTerm
	for _, kv := range resp.Kvs {
		p.sessions[strings.TrimPrefix(string(kv.Key), s.sessions)] = clientv3.LeaseID(kv.Lease)
		p.written = max(p.written, kv.ModRevision)
	}
	return p, nil
}
