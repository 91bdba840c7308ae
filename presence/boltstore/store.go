// Package boltstore keeps presence in one bbolt file, for a control plane that
// runs as a single instance.
//
// The file's lock admits one process, and sessions live in that process's
// memory. So opening the file ends every subscription that it holds, at once.
package boltstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	bolt "go.etcd.io/bbolt"

	"github.com/hearth/hearth/presence"
)

var errClosed = errors.New("boltstore: closed")

// Store is a presence.Store in a file.
type Store struct {
	db     *bolt.DB
	closed chan struct{}
	close  func() error

	mu       sync.Mutex // held across a change and its delivery, which keeps them in order
	sessions map[string]bool
	watchers map[*watcher]bool
}

type watcher struct{ apply func(presence.Update) }

var _ presence.Store = (*Store)(nil)

// Open opens the file at path, or creates it if it is absent or empty. It
// first reads all of an existing file without writing to it, and refuses one
// that is locked (ErrLocked), damaged (ErrDamaged) or of another format.
func Open(path string) (*Store, error) {
	db, err := openFile(path)
	if err != nil {
		return nil, fmt.Errorf("presence database %s: %w", path, err)
	}
	s := &Store{db: db, closed: make(chan struct{}), sessions: map[string]bool{}, watchers: map[*watcher]bool{}}
	s.close = sync.OnceValue(func() error {
		close(s.closed)
		return db.Close()
	})
	return s, nil
}

// Close releases the file. Close the Tracker first.
func (s *Store) Close() error { return s.close() }

// Join implements presence.Store. The session needs no renewal.
func (s *Store) Join(context.Context) (presence.Session, error) {
	select {
	case <-s.closed:
		return presence.Session{}, errClosed
	default:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	id := rand.Text()[:16]
	s.sessions[id] = true
	s.publish(nil)
	return presence.Session{ID: id}, nil
}

// Renew implements presence.Store.
func (s *Store) Renew(ctx context.Context, session string) error { return s.Write(ctx, session, nil) }

// Leave implements presence.Store.
func (s *Store) Leave(_ context.Context, session string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sessions, session)
	s.publish(nil)
	return nil
}

// Write implements presence.Store, in one transaction.
func (s *Store) Write(_ context.Context, session string, writes []presence.Write) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.sessions[session] {
		return presence.ErrSessionLost
	}
	if len(writes) == 0 {
		return nil
	}
	var changed []presence.Entry
	err := guard(func() error {
		return s.db.Update(func(tx *bolt.Tx) (err error) {
			changed, err = applyWrites(tx.Bucket([]byte(entriesBucket)), writes)
			return err
		})
	})
	if err != nil {
		return fmt.Errorf("boltstore: %w", err)
	}
	s.publish(changed)
	return nil
}

func applyWrites(b *bolt.Bucket, writes []presence.Write) ([]presence.Entry, error) {
	sequence, err := b.NextSequence()
	if err != nil {
		return nil, err
	}
	var changed []presence.Entry
	for _, w := range writes {
		key := []byte(w.Key)
		var old presence.Entry
		if stored := b.Get(key); stored != nil {
			old, err = decodeEntry(key, stored)
			if err != nil {
				return nil, err
			}
		}
		if w.IfRevision != 0 && w.IfRevision != old.Revision {
			continue
		}
		e := presence.Entry{Key: w.Key, Value: slices.Clone(w.Value), Created: old.Created, Revision: int64(sequence)}
		if e.Created == 0 {
			e.Created = e.Revision
		}
		if len(w.Value) == 0 {
			err = b.Delete(key)
		} else {
			err = b.Put(key, encodeEntry(e))
		}
		if err != nil {
			return nil, err
		}
		changed = append(changed, e)
	}
	return changed, nil
}

// Watch implements presence.Store. Its updates never expire.
func (s *Store) Watch(ctx context.Context, apply func(presence.Update)) error {
	w := &watcher{apply}
	if err := s.subscribe(w); err != nil {
		return fmt.Errorf("boltstore: %w", err)
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers, w)
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-s.closed:
		return errClosed
	}
}

func (s *Store) subscribe(w *watcher) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := presence.Update{Reset: true, Sessions: slices.Collect(maps.Keys(s.sessions))}
	err := guard(func() error {
		return s.db.View(func(tx *bolt.Tx) error {
			return tx.Bucket([]byte(entriesBucket)).ForEach(func(key, stored []byte) error {
				e, err := decodeEntry(key, stored)
				e.Value = slices.Clone(e.Value)
				all.Entries = append(all.Entries, e)
				return err
			})
		})
	})
	if err != nil {
		return err
	}
	w.apply(all)
	s.watchers[w] = true
	return nil
}

func (s *Store) publish(changed []presence.Entry) {
	for w := range s.watchers {
		w.apply(presence.Update{Entries: changed, Sessions: slices.Collect(maps.Keys(s.sessions))})
	}
}
