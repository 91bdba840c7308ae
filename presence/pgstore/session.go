package pgstore

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync/atomic"

	"github.com/hearth/hearth/presence"
)

// keptDeletions is for how many revisions a deleted entry's row stays, so that
// watchers hear of it. One that falls further behind reads everything again.
const keptDeletions = 10_000

// session numbers its writes, and its row holds the number of the last one. So
// a write that timed out here does nothing once its successor has landed, and a
// row that is behind shows that the database has lost writes.
type session struct {
	sent, committed atomic.Int64
}

// intact is the condition on a session's row, given its ID and its committed write.
const intact = `id = $1 AND last_write >= $2::bigint AND expires > clock_timestamp()
	AND (SELECT format FROM PREFIX_meta) = $3::integer`

// Join implements presence.Store.
func (s *Store) Join(ctx context.Context) (presence.Session, error) {
	if err := s.prepare(ctx); err != nil {
		return presence.Session{}, fmt.Errorf("pgstore: %w", err)
	}
	id := rand.Text()[:16]
	_, err := s.pool.Exec(ctx, s.sql(`INSERT INTO PREFIX_sessions (id, expires, last_write)
		VALUES ($1, clock_timestamp() + make_interval(secs => $2::float8), 0)`), id, s.timing.ttl.Seconds())
	if err != nil {
		return presence.Session{}, fmt.Errorf("pgstore: starting a session: %w", err)
	}
	s.wakeWatch()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.joined[id] = &session{}
	return presence.Session{ID: id, RenewEvery: s.timing.ttl / 6}, nil
}

// session returns nil for a session that has ended, or is not this Store's.
func (s *Store) session(id string) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.joined[id]
}

// Renew implements presence.Store. The time counts from when the statement
// arrived, so a wait for a lock cannot lengthen the life of a dead process. The
// row changes even if the clock was set back, since that is what readers look for.
func (s *Store) Renew(ctx context.Context, session string) error {
	sn := s.session(session)
	if sn == nil {
		return presence.ErrSessionLost
	}
	tag, err := s.pool.Exec(ctx, s.sql(`UPDATE PREFIX_sessions
		SET expires = statement_timestamp() + make_interval(secs => $4::float8) WHERE `+intact),
		session, sn.committed.Load(), format, s.timing.ttl.Seconds())
	return s.outcome(ctx, session, tag.RowsAffected() == 1, err)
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
	_, err := s.pool.Exec(ctx, s.sql("DELETE FROM PREFIX_sessions WHERE id = $1 AND (SELECT format FROM PREFIX_meta) = $2::integer"), session, format)
	if err != nil && !tablesAreGone(err) {
		return fmt.Errorf("pgstore: ending the session: %w", err)
	}
	s.wakeWatch()
	return nil
}

// writeStatement does nothing unless it finds the session's row: each step
// depends on the one before, which also fixes the order of the locks.
const writeStatement = `WITH
	session AS (
		UPDATE PREFIX_sessions SET last_write = $4::bigint WHERE ` + intact + ` AND last_write < $4::bigint RETURNING id),
	next AS (
		UPDATE PREFIX_meta SET revision = revision + 1 WHERE format = $3::integer AND EXISTS (SELECT FROM session) RETURNING revision),
	writes AS (
		SELECT w.*, next.revision FROM next, unnest($5::bytea[], $6::bytea[], $7::bigint[]) AS w (key, value, if_revision)),
	plain AS (
		INSERT INTO PREFIX_entries AS e (key, value, created, revision)
		SELECT key, value, revision, revision FROM writes WHERE if_revision = 0
		ON CONFLICT (key) DO UPDATE SET value = excluded.value, revision = excluded.revision,
			created = CASE WHEN e.value = '' THEN excluded.created ELSE e.created END),
	conditional AS (
		UPDATE PREFIX_entries AS e SET value = w.value, revision = w.revision FROM writes AS w
		WHERE w.if_revision <> 0 AND e.key = w.key AND e.revision = w.if_revision AND e.value <> ''),
	purge AS (
		DELETE FROM PREFIX_entries
		WHERE value = '' AND revision <= (SELECT revision FROM next) - $8::bigint AND key NOT IN (SELECT key FROM writes))
	SELECT EXISTS (SELECT FROM next)`

// Write implements presence.Store, in one statement.
func (s *Store) Write(ctx context.Context, session string, writes []presence.Write) error {
	sn := s.session(session)
	if sn == nil {
		return presence.ErrSessionLost
	}
	return s.commit(ctx, session, sn, sn.sent.Add(1), writes)
}

func (s *Store) commit(ctx context.Context, id string, sn *session, number int64, writes []presence.Write) error {
	keys, values, revisions := make([][]byte, len(writes)), make([][]byte, len(writes)), make([]int64, len(writes))
	for i, w := range writes {
		keys[i], values[i], revisions[i] = []byte(w.Key), w.Value, w.IfRevision
		if w.Value == nil {
			values[i] = []byte{} // nil would be NULL
		}
	}
	var upheld bool
	err := s.pool.QueryRow(ctx, s.sql(writeStatement), id, sn.committed.Load(), format, number, keys, values, revisions, keptDeletions).Scan(&upheld)
	if err := s.outcome(ctx, id, upheld, err); err != nil {
		return err
	}
	sn.committed.Store(number)
	s.wakeWatch()
	return nil
}

// outcome judges the database's answer, and ends a session that it does not uphold.
func (s *Store) outcome(ctx context.Context, session string, upheld bool, err error) error {
	switch {
	case tablesAreGone(err), err == nil && !upheld:
		_ = s.Leave(ctx, session) // or else it expires
		return presence.ErrSessionLost
	case err != nil:
		return fmt.Errorf("pgstore: %w", err)
	}
	return nil
}
