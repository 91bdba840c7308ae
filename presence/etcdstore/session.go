package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hearth/hearth/presence"
)

// session is a lease, and a key that holds the number of its last transaction.
type session struct {
	id, key   string
	lease     clientv3.LeaseID
	committed atomic.Uint64 // the last transaction that etcd acknowledged
}

// txnText orders as the number does, since etcd compares values as text.
func txnText(txn uint64) string { return fmt.Sprintf("%020d", txn) }

// intact holds if the key exists and etcd still has all that it acknowledged.
// A backup restores leases too, so a lease alone would go on vouching for
// streams that have ended since.
func (sn *session) intact() clientv3.Cmp {
	return clientv3.Compare(clientv3.Value(sn.key), ">", txnText(sn.committed.Load()-1))
}

// Join implements presence.Store. It fails if etcd will only grant a lease too
// long to keep Options.Lease, as it does when its election timeout is long.
func (s *Store) Join(ctx context.Context) (presence.Session, error) {
	term, err := s.checkFormat(ctx)
	if err != nil {
		return presence.Session{}, fmt.Errorf("etcdstore: %w", err)
	}
	ttl := int64(s.timing.ttl / time.Second)
	lease, err := onAnyMember(ctx, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
		return s.client.Grant(ctx, ttl)
	})
	if err != nil {
		return presence.Session{}, fmt.Errorf("etcdstore: taking a lease: %w", err)
	}
	// A lease that is abandoned below expires by itself.
	if lease.TTL > ttl {
		return presence.Session{}, fmt.Errorf("etcdstore: etcd's shortest lease is %d s, and a Lease of %v needs one of %d s: raise Lease", lease.TTL, s.timing.lease, ttl)
	}
	id, txn := fmt.Sprintf("%016x", int64(lease.ID)), s.txns.Add(1)
	sn := &session{id: id, key: s.sessions + id, lease: lease.ID}
	// However many attempts arrive, and however late, the key is put once.
	_, err = onAnyMember(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		absent := clientv3.Compare(clientv3.CreateRevision(sn.key), "=", 0)
		return s.client.Txn(ctx).If(absent).Then(
			clientv3.OpPut(sn.key, txnText(txn), clientv3.WithLease(lease.ID)),
			clientv3.OpPut(s.terms+id, term, clientv3.WithLease(lease.ID)),
		).Commit()
	})
	if err != nil {
		return presence.Session{}, fmt.Errorf("etcdstore: starting a session: %w", err)
	}
	sn.committed.Store(txn)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.joined[id] = sn
	return presence.Session{ID: id, RenewEvery: s.timing.ttl / 6}, nil
}

// session returns nil for a session that has ended, or is not this Store's.
func (s *Store) session(id string) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.joined[id]
}

// Renew implements presence.Store. It writes only once in each of etcd's terms.
func (s *Store) Renew(ctx context.Context, session string) error {
	sn := s.session(session)
	if sn == nil {
		return presence.ErrSessionLost
	}
	renewed, err := s.client.KeepAliveOnce(ctx, sn.lease)
	if err != nil {
		return s.outcome(ctx, sn, nil, fmt.Errorf("renewing the lease: %w", err))
	}
	resp, err := s.client.Txn(ctx).If(sn.intact()).Then(clientv3.OpGet(s.terms + sn.id)).Commit() // only a read
	if err := s.outcome(ctx, sn, resp, err); err != nil {
		return err
	}
	term, stored := termOf(renewed.ResponseHeader), resp.Responses[0].GetResponseRange().Kvs
	switch {
	case term != termOf(resp.Header):
		return errors.New("etcdstore: etcd's leader changed during a renewal")
	case len(stored) == 1 && string(stored[0].Value) == term:
		return nil
	}
	resp, err = s.client.Txn(ctx).If(sn.intact()).Then(clientv3.OpPut(s.terms+sn.id, term, clientv3.WithLease(sn.lease))).Commit()
	return s.outcome(ctx, sn, resp, err)
}

// Leave implements presence.Store. Even after an error, the session is never
// renewed again.
func (s *Store) Leave(ctx context.Context, session string) error {
	s.mu.Lock()
	sn := s.joined[session]
	delete(s.joined, session)
	s.mu.Unlock()
	if sn == nil {
		return nil
	}
	_, err := onAnyMember(ctx, func(ctx context.Context) (*clientv3.LeaseRevokeResponse, error) {
		return s.client.Revoke(ctx, sn.lease)
	})
	if err != nil && !errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return fmt.Errorf("etcdstore: revoking the lease: %w", err)
	}
	return nil
}

// Write implements presence.Store, in as few transactions as etcd allows.
func (s *Store) Write(ctx context.Context, session string, writes []presence.Write) error {
	sn := s.session(session)
	if sn == nil {
		return presence.ErrSessionLost
	}
	for {
		n, size := 0, 0
		for ; n < len(writes) && n < maxTxnWrites && size < maxTxnBytes; n++ {
			size += len(writes[n].Value)
		}
		txn := s.txns.Add(1)
		_, err := onAnyMember(ctx, func(ctx context.Context) (struct{}, error) {
			return struct{}{}, s.commit(ctx, sn, txn, writes[:n])
		})
		if err != nil {
			return err
		}
		writes = writes[n:]
		if len(writes) == 0 {
			return nil
		}
	}
}

// commit applies writes only if the session is intact and its key holds a lower
// transaction number. So a transaction that timed out here, and reaches etcd
// after its successor or after the session's end, does nothing. One that is
// repeated after it has landed succeeds, and does nothing more.
func (s *Store) commit(ctx context.Context, sn *session, txn uint64, writes []presence.Write) error {
	ops := []clientv3.Op{clientv3.OpPut(sn.key, txnText(txn), clientv3.WithLease(sn.lease))}
	for _, w := range writes {
		key := s.entries + w.Key
		op := clientv3.OpDelete(key)
		if len(w.Value) > 0 {
			op = clientv3.OpPut(key, string(w.Value))
		}
		if w.IfRevision != 0 {
			unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", w.IfRevision)
			op = clientv3.OpTxn([]clientv3.Cmp{unchanged}, []clientv3.Op{op}, nil)
		}
		ops = append(ops, op)
	}
	inOrder := clientv3.Compare(clientv3.Value(sn.key), "<", txnText(txn+1))
	isNew := clientv3.Compare(clientv3.Value(sn.key), "<", txnText(txn))
	resp, err := s.client.Txn(ctx).If(sn.intact(), inOrder).Then(clientv3.OpTxn([]clientv3.Cmp{isNew}, ops, nil)).Commit()
	if err := s.outcome(ctx, sn, resp, err); err != nil {
		return err
	}
	sn.committed.Store(txn)
	return nil
}

// outcome judges etcd's answer, and ends a session that etcd does not uphold.
func (s *Store) outcome(ctx context.Context, sn *session, resp *clientv3.TxnResponse, err error) error {
	switch {
	case errors.Is(err, rpctypes.ErrLeaseNotFound), err == nil && !resp.Succeeded:
		_ = s.Leave(ctx, sn.id) // or else the lease runs out
		return presence.ErrSessionLost
	case err != nil:
		return fmt.Errorf("etcdstore: %w", err)
	}
	return nil
}
