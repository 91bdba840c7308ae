package pgstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// ErrFormat says that the tables are of a later version, or not this package's.
var ErrFormat = errors.New("unknown format")

// format is the version of the tables, and the number of migrations. A sample
// is in testdata.
const format = 1

// migrations returns, at index n, the statements that turn format n into n+1.
// Format 0 is no tables. Keys are bytes, so the database's encoding is no matter.
func migrations() [format]string {
	return [format]string{`
		CREATE TABLE PREFIX_meta (
			one boolean PRIMARY KEY DEFAULT true CHECK (one),
			format integer NOT NULL,
			revision bigint NOT NULL);
		CREATE TABLE PREFIX_sessions (
			id text PRIMARY KEY,
			expires timestamptz NOT NULL,
			last_write bigint NOT NULL);
		CREATE TABLE PREFIX_entries (
			key bytea PRIMARY KEY,
			value bytea NOT NULL,
			created bigint NOT NULL,
			revision bigint NOT NULL);
		CREATE INDEX PREFIX_changes ON PREFIX_entries (revision);
		CREATE INDEX PREFIX_deletions ON PREFIX_entries (revision) WHERE value = '';
		INSERT INTO PREFIX_meta (format, revision) VALUES (1, 0);`,
	}
}

// prepare brings the tables to the present format, and checks the right to use
// them. If they are in that format it only reads.
func (s *Store) prepare(ctx context.Context) error {
	found, err := s.readFormat(ctx)
	for err == nil && found < format {
		// Statements in one message are one transaction. Of instances that start
		// together, one succeeds, and the others fail and find its work.
		_, failure := s.pool.Exec(ctx, s.sql("SELECT pg_advisory_xact_lock(hashtext('PREFIX'));"+migrations()[found]), pgx.QueryExecModeSimpleProtocol)
		before := found
		found, err = s.readFormat(ctx)
		if failure != nil && found <= before {
			return fmt.Errorf("making the tables %s_*: %w", s.prefix, failure)
		}
	}
	if err != nil {
		return err
	}
	// EXPLAIN checks the rights and the columns, and runs nothing.
	_, err = s.pool.Exec(ctx, s.sql(`EXPLAIN WITH
		a AS (UPDATE PREFIX_meta SET revision = revision),
		b AS (INSERT INTO PREFIX_sessions SELECT * FROM PREFIX_sessions ON CONFLICT (id) DO UPDATE SET expires = excluded.expires, last_write = 0),
		c AS (INSERT INTO PREFIX_entries SELECT * FROM PREFIX_entries ON CONFLICT (key) DO UPDATE SET value = '', created = 0, revision = 0),
		d AS (DELETE FROM PREFIX_sessions)
		DELETE FROM PREFIX_entries`))
	if err != nil {
		return fmt.Errorf("using the tables %s_*: %w", s.prefix, err)
	}
	return nil
}

// readFormat returns 0 if there are no tables.
func (s *Store) readFormat(ctx context.Context) (int, error) {
	var exists bool
	if err := s.pool.QueryRow(ctx, "SELECT to_regclass($1) IS NOT NULL", s.prefix+"_meta").Scan(&exists); err != nil || !exists {
		return 0, err
	}
	var found int
	if err := s.pool.QueryRow(ctx, s.sql("SELECT coalesce(max(format), 0) FROM PREFIX_meta")).Scan(&found); err != nil {
		return 0, fmt.Errorf("reading the format in %s_meta: %w", s.prefix, err)
	}
	if found < 1 || found > format {
		return 0, s.formatError(found)
	}
	return found, nil
}

func (s *Store) formatError(found int) error {
	return fmt.Errorf("%w: the tables %s_* have format %d, and this version reads only %d", ErrFormat, s.prefix, found, format)
}

// tablesAreGone reports whether err says that a table does not exist.
func tablesAreGone(err error) bool {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	return ok && answer.Code == "42P01"
}
