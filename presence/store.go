package presence

import (
	"context"
	"errors"
	"time"
)

// ErrSessionLost is what a Store returns for a session that has ended.
var ErrSessionLost = errors.New("presence: session lost")

// Store holds opaque entries, and knows which sessions are alive. The
// subpackages boltstore, etcdstore and pgstore implement it, and storetest tests
// an implementation. Only a Tracker calls it.
//
// A Tracker calls Watch and Join at the start, and each again when it fails or
// the session is lost. It calls Write for a session from one goroutine, and
// Renew from another. Every method returns soon after its context ends.
// A session is only handed to the Store that started it.
type Store interface {
	// Join starts a session. It lasts until Leave, or until its process dies
	// or stops renewing it, and never comes back. A store that loses a write
	// it acknowledged, as when it is restored from a backup, must end the
	// writer's session by its next Renew: only then are its entries rewritten.
	Join(ctx context.Context) (Session, error)
	// Renew extends a session, or returns ErrSessionLost.
	Renew(ctx context.Context, session string) error
	// Leave ends a session, if it has not ended. Its entries stay.
	Leave(ctx context.Context, session string) error
	// Write applies writes, whose keys are distinct, in order. If the session
	// has ended it returns ErrSessionLost, even for no writes. A call that
	// failed may still take effect in whole or part, but not after a later
	// call of the session has, nor after the session's end.
	Write(ctx context.Context, session string, writes []Write) error
	// Watch calls apply with everything in the store, then with each change,
	// one call at a time. It returns an error when ctx ends or it cannot go
	// on, and calls apply no more. apply must not call the Store, or change
	// the Update.
	Watch(ctx context.Context, apply func(Update)) error
}

// Session is the proof that one incarnation of an instance is alive.
type Session struct {
	// ID is never used twice.
	ID string
	// RenewEvery is how often Store.Renew must be called; zero means never. Make
	// it about a tenth of Update.Lease.
	RenewEvery time.Duration
}

// Write sets or deletes one entry of a Store.
type Write struct {
	// Key is 1 to 64 bytes of UTF-8.
	Key string
	// Value is at most 512 KiB, and empty to delete the entry.
	Value []byte
	// IfRevision, unless zero, makes the store skip this write, with no error,
	// if the entry is absent or has another revision.
	IfRevision int64
}

// Entry is one key of a Store.
type Entry struct {
	Key string
	// Value is empty if the entry was deleted.
	Value []byte
	// Created and Revision are the store's revisions at the entry's first and
	// last write. Revisions are positive, and grow with each Store.Write.
	Created, Revision int64
}

// Update takes a watcher from one consistent state of a Store to a later one.
type Update struct {
	// Reset says that Entries is all that the store holds.
	Reset bool
	// Entries are the changed entries. If a key repeats, the last one holds.
	Entries []Entry
	// Sessions are the IDs of all live sessions, in every Update.
	Sessions []string
	// Renewed has for each session a time, on this process's monotonic clock, at
	// or after which its own process joined or renewed it. Time that the store
	// adds by itself, as after a restart, must not count. Nor may it be later
	// than the state that this Update gives. The nodes of a session that is
	// missing here, or too old, are Unknown. Without a Lease it is not used. The
	// Tracker keeps the map, so make a new one for each Update.
	Renewed map[string]time.Time
	// Expires is when, on this process's monotonic clock, the state may no
	// longer be believed unless another Update came. Zero means never.
	Expires time.Time
	// Lease is the longest that a session is believed after its process died.
	// It is zero if sessions cannot lapse. Otherwise Expires is at most two fifths
	// of it away, and updates come at least eight times in one Lease, even if
	// nothing changes: a longer silence tells the Tracker that the store has stalled.
	Lease time.Duration
	// Unsteady says that the store showed a fault that may have cost a running
	// process its session, such as a change of leader. For one Lease after that,
	// or after a stall, a session's end makes its nodes Unknown, not Offline.
	Unsteady bool
}
