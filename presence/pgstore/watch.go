package pgstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth/hearth/presence"
)

// readStatement returns, from one snapshot, a row about the store and a row for
// each entry written after revision $1, with deleted ones only if $2. Its origin
// changes when the server restarts or the tables are made again, either of which
// may be a restore.
const readStatement = `
	SELECT NULL::bytea, NULL::bytea, 0::bigint, revision, format,
		extract(epoch FROM pg_postmaster_start_time())::text || '/' || tableoid::text,
		(SELECT json_object_agg(id, json_build_object(
			'version', expires::text || '/' || last_write::text, 'left', extract(epoch FROM expires - clock_timestamp()))) FROM PREFIX_sessions),
		EXISTS (SELECT FROM PREFIX_sessions WHERE expires <= clock_timestamp())
	FROM PREFIX_meta
	UNION ALL
	SELECT key, value, created, revision, 0, '', NULL, false
	FROM PREFIX_entries WHERE revision > $1::bigint AND ($2::boolean OR value <> '')`

// reading is the answer to readStatement.
type reading struct {
	entries  []presence.Entry
	revision int64
	format   int
	origin   string
	sessions map[string]sessionRow
	expired  bool // one of the sessions has

	asked   time.Time            // before the statement was sent
	renewed map[string]time.Time // see presence.Update.Renewed
}

type sessionRow struct {
	Version string  `json:"version"` // changes with each renewal and write
	Left    float64 `json:"left"`    // seconds until it expires
}

// date works out when each session was renewed. The database's clock can be set
// back, so only a row that has changed since the last reading shows a renewal. That
// clock then serves to tell one that was slow to commit.
func (r *reading) date(last *reading, ttl time.Duration) {
	r.renewed = make(map[string]time.Time, len(r.sessions))
	for id, row := range r.sessions {
		switch byClock := r.asked.Add(time.Duration(row.Left*float64(time.Second)) - ttl); {
		case last == nil:
		case row.Version == last.sessions[id].Version:
			r.renewed[id] = last.renewed[id]
		case byClock.Before(last.asked):
			r.renewed[id] = byClock
		default:
			r.renewed[id] = last.asked
		}
	}
}

// Watch implements presence.Store. It asks for changes four times a second, since
// notifications do not pass a pooler, and silence on them proves nothing.
func (s *Store) Watch(ctx context.Context, apply func(presence.Update)) error {
	tick := time.NewTicker(s.timing.poll)
	defer tick.Stop()
	var last *reading
	for {
		r, err := s.readChanges(ctx, last)
		if err != nil {
			return fmt.Errorf("pgstore: %w", err)
		}
		r.date(last, s.timing.ttl)
		apply(presence.Update{
			Reset: last == nil, Entries: r.entries, Sessions: slices.Collect(maps.Keys(r.sessions)), Renewed: r.renewed,
			Expires: r.asked.Add(s.timing.trust), Lease: s.timing.lease,
		})
		r.entries = nil
		last = &r
		select {
		case <-tick.C:
		case <-s.wrote:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Store) wakeWatch() {
	select {
	case s.wrote <- struct{}{}:
	default:
	}
}

// readChanges returns what changed after last, or everything if that is nil. It
// first ends the sessions that have expired: until its row is deleted, a renewal
// that is about to commit could still save one.
func (s *Store) readChanges(ctx context.Context, last *reading) (reading, error) {
	timeout := s.timing.trust
	if last == nil {
		timeout = 3 * s.timing.lease // there may be much to read
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if last == nil {
		check, cancel := context.WithTimeout(ctx, s.timing.trust)
		defer cancel()
		if err := s.prepare(check); err != nil {
			return reading{}, err
		}
	}
	for {
		r, err := s.read(ctx, last)
		switch {
		case err != nil:
			return reading{}, err
		case r.format != format:
			return reading{}, s.formatError(r.format)
		case last != nil && (r.origin != last.origin || r.revision < last.revision):
			return reading{}, errors.New("the database was restarted or restored")
		case last != nil && r.revision-last.revision >= keptDeletions:
			return reading{}, errors.New("too far behind to hear of every deletion")
		case !r.expired:
			return r, nil
		}
		if _, err := s.pool.Exec(ctx, s.sql("DELETE FROM PREFIX_sessions WHERE expires <= clock_timestamp()")); err != nil {
			return reading{}, fmt.Errorf("ending expired sessions: %w", err)
		}
	}
}

func (s *Store) read(ctx context.Context, last *reading) (reading, error) {
	var after int64
	if last != nil {
		after = last.revision
	}
	asked := time.Now()
	rows, err := s.pool.Query(ctx, s.sql(readStatement), after, last != nil)
	if err != nil {
		return reading{}, err
	}
	var (
		head, row  reading
		entries    []presence.Entry
		key, value []byte
		created    int64
	)
	_, err = pgx.ForEachRow(rows, []any{&key, &value, &created, &row.revision, &row.format, &row.origin, &row.sessions, &row.expired}, func() error {
		if key == nil {
			head = row
		} else {
			entries = append(entries, presence.Entry{Key: string(key), Value: value, Created: created, Revision: row.revision})
		}
		return nil
	})
	head.entries, head.asked = entries, asked
	return head, err
}
