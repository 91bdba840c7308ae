package etcdstore

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// termOf names one leader's time in office. The cluster is part of it, since the
// terms of one that is restored from a snapshot start again.
func termOf(h *etcdserverpb.ResponseHeader) string {
	return fmt.Sprintf("%x/%d", h.GetClusterId(), h.GetRaftTerm())
}

// renewal is when a lease was last renewed, judged by the time that it has left.
// A new leader renews every lease itself, so this shows that the session's process
// ran only if that has written the same term under its key.
type renewal struct {
	after time.Time
	term  string
}

// renewals collects etcd's answers about leases, by session.
type renewals struct {
	mu      sync.Mutex
	answers map[string]renewal
}

// ask returns when etcd has answered for each lease, or after timeout. The calls
// overlap, so that one sent to a frozen member delays no other.
func (r *renewals) ask(ctx context.Context, client clientv3.Lease, leases map[string]clientv3.LeaseID, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var asking sync.WaitGroup
	for id, lease := range leases {
		asking.Go(func() {
			asked := time.Now()
			resp, err := client.TimeToLive(ctx, lease)
			// Seconds are rounded towards zero. So a lease with none left may have
			// expired, and one with all of them has been extended by an election.
			if err == nil && resp.TTL > 0 && resp.TTL < resp.GrantedTTL {
				r.add(id, renewal{asked.Add(time.Duration(resp.TTL-resp.GrantedTTL) * time.Second), termOf(resp.ResponseHeader)})
			}
		})
	}
	asking.Wait()
}

func (r *renewals) add(session string, answer renewal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.answers == nil {
		r.answers = map[string]renewal{}
	}
	r.answers[session] = answer
}

// take returns the answers since the last call.
func (r *renewals) take() map[string]renewal {
	r.mu.Lock()
	defer r.mu.Unlock()
	answers := r.answers
	r.answers = nil
	return answers
}
