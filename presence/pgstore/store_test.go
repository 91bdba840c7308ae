package pgstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/internal/pgtest"
	"github.com/hearth/hearth/presence/internal/testrig"
	"github.com/hearth/hearth/presence/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// long keeps sessions alive through a test that does not renew them.
const long = 5 * time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want %q in it", err, part)
		}
	}
}

func open(t *testing.T, dsn string, opts Options) *Store {
	t.Helper()
	s, err := Open(t.Context(), dsn, opts)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func join(t *testing.T, s *Store) string {
	t.Helper()
	session, err := s.Join(t.Context())
	must(t, err)
	return session.ID
}

func put(key, value string) []presence.Write {
	return []presence.Write{{Key: key, Value: []byte(value)}}
}

// refusal returns the error that Open must give.
func refusal(t *testing.T, dsn string, opts Options) error {
	s, err := Open(t.Context(), dsn, opts)
	if err == nil {
		t.Error("Open succeeded")
		must(t, s.Close())
	}
	return err
}

func TestContract(t *testing.T) {
	t.Parallel()
	pg := pgtest.Start(t)
	var stores atomic.Int64
	contract := func(t *testing.T, dsn string) {
		storetest.Run(t, func(t *testing.T, lease time.Duration) presence.Store {
			return open(t, dsn, Options{Prefix: fmt.Sprint("p", stores.Add(1)), Lease: lease})
		})
	}
	t.Run("Direct", func(t *testing.T) { contract(t, pg.DSN) })
	t.Run("Pooled", func(t *testing.T) { contract(t, pg.Pooler(t)) })
}

func TestOnPostgres(t *testing.T) {
	t.Parallel()
	pg := pgtest.Start(t)
	relations := func(t *testing.T, like string) string {
		return pg.SQL(t, "SELECT relname FROM pg_class WHERE relname LIKE '"+like+"%' ORDER BY 1")
	}

	t.Run("SampleOfFormat1", func(t *testing.T) {
		sample, err := os.ReadFile("testdata/v1.sql")
		must(t, err)
		pg.SQL(t, string(sample))
		testrig.CheckSample(t, open(t, pg.DSN, Options{}))

		open(t, pg.DSN, Options{Prefix: "fresh"})
		layout := func(prefix string) string {
			return strings.ReplaceAll(pg.SQL(t, `SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable) FROM information_schema.columns WHERE table_name LIKE '`+prefix+`%'
				UNION SELECT indexdef FROM pg_indexes WHERE tablename LIKE '`+prefix+`%' ORDER BY 1`), prefix, "")
		}
		if fresh, old := layout("fresh"), layout("hearth_presence"); fresh != old {
			t.Errorf("new tables are\n%s\nand the sample's are\n%s", fresh, old)
		}
	})

	t.Run("InstancesStartTogether", func(t *testing.T) {
		var opening sync.WaitGroup
		for range 6 {
			opening.Go(func() {
				s, err := Open(t.Context(), pg.DSN, Options{Prefix: "together"})
				if err == nil {
					_, err = s.Join(t.Context())
					_ = s.Close()
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		opening.Wait()
	})

	t.Run("NewerFormatIsRefused", func(t *testing.T) {
		opts := Options{Prefix: "newer", Lease: long}
		s := open(t, pg.DSN, opts)
		session := join(t, s)
		content := "SELECT m::text, s::text, (SELECT count(*) FROM newer_entries) FROM newer_meta m, newer_sessions s"
		var before string
		err := s.Watch(t.Context(), func(u presence.Update) {
			if u.Reset {
				before = pg.SQL(t, "UPDATE newer_meta SET format = 2;"+content)
			}
		})
		if err := s.Write(t.Context(), session, put("a", "1")); !errors.Is(err, presence.ErrSessionLost) {
			t.Errorf("Write = %v", err)
		}
		_, joinErr := s.Join(t.Context())
		for _, err := range []error{err, joinErr, refusal(t, pg.DSN, opts)} {
			wantError(t, err, "newer_* have format 2")
			if !errors.Is(err, ErrFormat) {
				t.Errorf("%v is not ErrFormat", err)
			}
		}
		if after := pg.SQL(t, content); after != before {
			t.Errorf("the tables held %s, and now %s", before, after)
		}
	})

	t.Run("Rights", func(t *testing.T) {
		pg.SQL(t, "CREATE USER guest; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
		guest, opts := pg.DSN+" user=guest", Options{Prefix: "rights", Lease: long}
		wantError(t, refusal(t, guest, opts), "making the tables rights_*", "permission denied")
		if made := relations(t, "rights"); made != "" {
			t.Errorf("made %s", made)
		}
		open(t, pg.DSN, opts)
		pg.SQL(t, "GRANT SELECT, INSERT, UPDATE ON rights_meta, rights_sessions, rights_entries TO guest")
		wantError(t, refusal(t, guest, opts), "using the tables rights_*", "permission denied")
		pg.SQL(t, "GRANT DELETE ON rights_sessions, rights_entries TO guest")
		s := open(t, guest, opts)
		must(t, s.Write(t.Context(), join(t, s), put("a", "1")))

		wantError(t, refusal(t, pg.DSN+" user=stranger", opts), `"stranger" does not exist`)
		wantError(t, refusal(t, pg.DSN+" dbname=absent", opts), `"absent" does not exist`)
	})

	t.Run("AnotherProgramsTableIsLeftAlone", func(t *testing.T) {
		pg.SQL(t, "CREATE TABLE taken_entries (a int)")
		wantError(t, refusal(t, pg.DSN, Options{Prefix: "taken"}), `"taken_entries" already exists`)
		if got := relations(t, "taken"); got != "taken_entries" {
			t.Errorf("there are now %s", got)
		}
	})

	t.Run("LateWriteDoesNothing", func(t *testing.T) {
		s := open(t, pg.DSN, Options{Prefix: "late", Lease: long})
		id := join(t, s)
		sn := s.session(id)
		delayed := sn.sent.Add(1)
		must(t, s.Write(t.Context(), id, put("a", "ended")))
		err := s.commit(t.Context(), id, sn, delayed, put("a", "open"))
		if got := pg.SQL(t, "SELECT encode(value, 'escape') FROM late_entries"); err == nil || got != "ended" {
			t.Errorf("the late write returned %v, and the entry is %q", err, got)
		}
	})

	t.Run("LostWriteEndsTheSession", func(t *testing.T) {
		s := open(t, pg.DSN, Options{Prefix: "restored", Lease: long})
		renewing, writing, idle := join(t, s), join(t, s), join(t, s)
		must(t, errors.Join(s.Write(t.Context(), renewing, nil), s.Write(t.Context(), writing, nil)))
		pg.SQL(t, "UPDATE restored_sessions SET last_write = 0")
		must(t, s.Renew(t.Context(), idle))
		for _, err := range []error{s.Renew(t.Context(), renewing), s.Write(t.Context(), writing, nil)} {
			if !errors.Is(err, presence.ErrSessionLost) {
				t.Errorf("got %v", err)
			}
		}
		if left := pg.SQL(t, "SELECT id FROM restored_sessions"); left != idle {
			t.Errorf("the sessions are %q, want only %s", left, idle)
		}
	})

	t.Run("OldDeletionsArePurged", func(t *testing.T) {
		s := open(t, pg.DSN, Options{Prefix: "purged", Lease: long})
		id := join(t, s)
		must(t, s.Write(t.Context(), id, []presence.Write{{Key: "gone"}, {Key: "back"}, put("stays", "1")[0]}))
		err := s.Watch(t.Context(), func(u presence.Update) {
			if !u.Reset {
				t.Fatalf("a watcher that is far behind was told %+v", u)
			}
			pg.SQL(t, fmt.Sprint("UPDATE purged_meta SET revision = revision + ", keptDeletions))
			must(t, s.Write(t.Context(), id, append(put("back", "1"), presence.Write{Key: "lately"})))
		})
		wantError(t, err, "too far behind")
		if got := pg.SQL(t, "SELECT encode(key, 'escape') FROM purged_entries ORDER BY 1"); got != "back\nlately\nstays" {
			t.Errorf("the keys are %q", got)
		}
	})

	t.Run("DroppedTablesAreMadeAgain", func(t *testing.T) {
		tracker, err := presence.New(open(t, pg.DSN, Options{Prefix: "dropped"}), presence.Options{Logger: slog.New(slog.DiscardHandler)})
		must(t, err)
		defer tracker.Close()
		hangUp := make(chan struct{})
		defer close(hangUp)
		go func() {
			_ = tracker.Import(presence.Zone{Name: "east"}, func() ([]byte, error) { <-hangUp; return nil, context.Canceled })
		}()
		stored := func() string {
			if relations(t, "dropped") == "" || pg.SQL(t, "SELECT count(*) FROM dropped_entries") != "1" {
				return "the subscription is not stored"
			}
			return ""
		}
		testrig.Eventually(t, stored)
		pg.SQL(t, "DROP TABLE dropped_meta")
		pg.SQL(t, "DROP TABLE dropped_sessions")
		pg.SQL(t, "DROP TABLE dropped_entries")
		testrig.Eventually(t, stored)
	})
}

func TestBadOptions(t *testing.T) {
	nowhere := "host=" + t.TempDir()
	wantError(t, refusal(t, nowhere, Options{Lease: minLease - 1}), "at least 4s")
	for _, prefix := range []string{"a; DROP TABLE b", "Upper", "1st", "a\n", strings.Repeat("a", 41)} {
		wantError(t, refusal(t, nowhere, Options{Prefix: prefix}), "Prefix")
	}
	err := refusal(t, "postgres://me:secret@127.0.0.1:port/db", Options{})
	if wantError(t, err, "cannot parse"); strings.Contains(err.Error(), "secret") {
		t.Errorf("the error shows the password: %v", err)
	}
}

func TestDatabaseNeedNotBeUp(t *testing.T) {
	_, err := open(t, "host="+t.TempDir(), Options{}).Join(t.Context())
	wantError(t, err, "failed to connect")
}
