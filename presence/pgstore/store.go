// Package pgstore keeps presence in PostgreSQL, for a control plane that runs as
// many instances. It makes three tables, in the first schema of the search path:
//
//	PREFIX_meta      one row: the format, and the revision of the last write
//	PREFIX_sessions  a row for each live session, with when it expires
//	PREFIX_entries   a row for each record, or with no value if lately deleted
//
// Each incarnation of an instance renews one row, however many nodes it serves,
// and others believe in it for as long as they see that row change. A session
// ends when its row is deleted, which any instance does once it has expired by the
// database's clock. Writes lock that row, so none lands after the end, and then
// the row of the revision, so they commit in order.
//
// Nothing rests on a connection: there are no named statements, session locks or
// notifications, and every transaction is sent whole. So a restart of the
// database or a pooler in transaction mode does no harm, and an instance that is
// paused holds no lock.
package pgstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/hearth/hearth/presence"
)

const (
	defaultLease = 10 * time.Second
	minLease     = 4 * time.Second
	// connectTimeout bounds an attempt to connect, and Open's wait.
	connectTimeout = 5 * time.Second
)

// Options configures a Store. The zero value is usable. Instances that share
// tables must agree on Lease.
type Options struct {
	// Prefix starts the name of each table. It is at most 40 lower-case letters,
	// digits and underscores. The default is "hearth_presence".
	Prefix string
	// Lease is the longest that a dead instance's nodes are shown online. The
	// default is 10 seconds, and the least is 4.
	Lease time.Duration
}

// Store is a presence.Store in PostgreSQL.
type Store struct {
	pool   *pgxpool.Pool
	prefix string
	timing timing
	wrote  chan struct{} // tells a Watch to read now

	mu     sync.Mutex
	joined map[string]*session // by ID, until they are known to have ended
}

var _ presence.Store = (*Store)(nil)

// timing divides Options.Lease. A session's row expires ttl after its last
// renewal, and a reader believes in a row for trust after it last asked. The
// tenth that is left is for a renewal on its way when its process dies.
type timing struct {
	lease, ttl, trust, poll time.Duration
}

func divide(lease time.Duration) timing {
	return timing{lease: lease, ttl: lease / 10 * 6, trust: lease / 10 * 3, poll: 250 * time.Millisecond}
}

// Open returns a Store in the database that dsn names, as a URL or as keywords
// and values. It makes the tables if they are absent. It fails, having changed
// nothing, if the database refuses the user, will not have the tables made or
// used, or holds them in another format.
//
// The database need not be up yet. If it does not answer within five seconds,
// all that is left to the Tracker, whose Err reports it.
func Open(ctx context.Context, dsn string, opts Options) (*Store, error) {
	config, err := pgxpool.ParseConfig(dsn)
	if err != nil {
		return nil, fmt.Errorf("pgstore: %w", err)
	}
	return OpenConfig(ctx, config, opts)
}

// OpenConfig is Open for a configuration from pgxpool.ParseConfig, which may have
// hooks or its own TLS. The Store makes a pool of its own from a copy, so that
// no other work can hold up a renewal.
func OpenConfig(ctx context.Context, config *pgxpool.Config, opts Options) (*Store, error) {
	lease, prefix := cmp.Or(opts.Lease, defaultLease), cmp.Or(opts.Prefix, "hearth_presence")
	if lease < minLease {
		return nil, fmt.Errorf("pgstore: Lease is %v, and must be at least %v", lease, minLease)
	}
	if !regexp.MustCompile(`^[a-z_][a-z0-9_]{0,39}$`).MatchString(prefix) {
		return nil, fmt.Errorf("pgstore: Prefix %q must be at most 40 lower-case letters, digits and underscores, and not start with a digit", prefix)
	}
	config = config.Copy()
	config.MaxConns = max(config.MaxConns, 3) // to write, renew and read at once
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, connectTimeout)
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	if err != nil {
		return nil, fmt.Errorf("pgstore: %w", err)
	}
	s := &Store{pool: pool, prefix: prefix, timing: divide(lease), wrote: make(chan struct{}, 1), joined: map[string]*session{}}

	attempt, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := s.prepare(attempt); err != nil && (isRefusal(err) || ctx.Err() != nil) {
		pool.Close()
		return nil, fmt.Errorf("pgstore: %w", err)
	}
	return s, nil
}

// isRefusal reports whether err is an answer that waiting will not change.
func isRefusal(err error) bool {
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		// Connections, rollbacks, lack of resources, restarts, and a standby that
		// may be about to take over.
		return !slices.ContainsFunc([]string{"08", "40", "53", "57", "25006"}, func(class string) bool { return strings.HasPrefix(answer.Code, class) })
	}
	return errors.Is(err, ErrFormat)
}

// Close closes the connections. Close the Tracker first.
func (s *Store) Close() error {
	s.pool.Close()
	return nil
}

// sql puts the prefix, which Open has checked, in a statement's table names.
func (s *Store) sql(statement string) string {
	return strings.ReplaceAll(statement, "PREFIX", s.prefix)
}
