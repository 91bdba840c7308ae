package boltstore

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.uber.org/goleak"

	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/internal/testrig"
	"github.com/hearth/hearth/presence/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func file(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "presence.db")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func open(t *testing.T, path string) *Store {
	t.Helper()
	s, err := Open(path)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

// edited returns a bbolt file with the given content after edit, if any.
func edited(t *testing.T, content []byte, edit func(*bolt.Tx) error) []byte {
	t.Helper()
	path := file(t, content)
	db, err := bolt.Open(path, 0o600, nil)
	must(t, err)
	if edit != nil {
		must(t, db.Update(edit))
	}
	must(t, db.Close())
	return read(t, path)
}

// filled returns a database with branch pages, and its number of entries.
func filled(t *testing.T) ([]byte, int) {
	t.Helper()
	path := file(t, nil)
	s := open(t, path)
	session, err := s.Join(t.Context())
	must(t, err)
	var writes []presence.Write
	for i := range 100 {
		writes = append(writes, presence.Write{Key: fmt.Sprint("key", i), Value: bytes.Repeat([]byte("value "), 60)})
	}
	must(t, s.Write(t.Context(), session.ID, writes))
	must(t, s.Close())
	return read(t, path), len(writes)
}

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T, _ time.Duration) presence.Store {
		return open(t, filepath.Join(t.TempDir(), "new.db"))
	})
}

func TestSampleOfFormat1(t *testing.T) {
	testrig.CheckSample(t, open(t, file(t, read(t, "testdata/v1.db"))))
}

func TestFileWhoseCreatorDiedAtOnce(t *testing.T) {
	s := open(t, file(t, edited(t, nil, nil)))
	must(t, s.subscribe(&watcher{func(presence.Update) {}}))
}

func TestLockedFile(t *testing.T) {
	t.Parallel()
	path := file(t, nil)
	first := open(t, path)
	before := read(t, path)
	if _, err := Open(path); !errors.Is(err, ErrLocked) || !strings.Contains(err.Error(), path) {
		t.Errorf("Open = %v, want ErrLocked and the path", err)
	}
	if !bytes.Equal(before, read(t, path)) {
		t.Error("the file was changed")
	}
	must(t, first.Close())
	open(t, path)
}

func TestBadFileIsRefusedAndKept(t *testing.T) {
	good, _ := filled(t)
	page := os.Getpagesize()
	for name, test := range map[string]struct {
		content []byte
		want    string
	}{
		"short text":      {[]byte("my notes\n"), ErrDamaged.Error()},
		"long text":       {bytes.Repeat([]byte("my notes\n"), 10_000), ErrDamaged.Error()},
		"one page":        {good[:page], ErrDamaged.Error()},
		"only meta pages": {good[:2*page], ErrDamaged.Error()},
		"cut short":       {good[:5*page], ErrDamaged.Error()},
		"changed value":   {bytes.Replace(good, []byte("value"), []byte("valve"), 1), "checksum"},
		"another program's": {edited(t, nil, func(tx *bolt.Tx) error {
			_, err := tx.CreateBucket([]byte("accounts"))
			return err
		}), "no bucket"},
		"newer format": {edited(t, good, func(tx *bolt.Tx) error {
			return tx.Bucket([]byte(metaBucket)).Put([]byte(formatKey), []byte("2"))
		}), `format is "2"`},
	} {
		t.Run(name, func(t *testing.T) {
			path := file(t, test.content)
			if _, err := Open(path); err == nil || !strings.Contains(err.Error(), test.want) || !strings.Contains(err.Error(), path) {
				t.Errorf("Open = %v, want %q and the path", err, test.want)
			}
			if !bytes.Equal(test.content, read(t, path)) {
				t.Error("the file was changed")
			}
			// The refusal left no lock behind.
			must(t, os.WriteFile(path, good, 0o600))
			open(t, path)
		})
	}
	if _, err := Open(t.TempDir()); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("Open of a folder = %v", err)
	}
}

// Damage to any data page is either refused, or in space that is not in use.
func TestDamageToEachPage(t *testing.T) {
	good, count := filled(t)
	page, noise, refused := os.Getpagesize(), rand.NewChaCha8([32]byte{}), 0
	for start := 2 * page; start < len(good); start += page {
		for _, keep := range []int{0, 16} { // with and without the page's header
			content := slices.Clone(good)
			_, _ = noise.Read(content[start+keep : start+page])
			path := file(t, content)
			s, err := Open(path)
			if err != nil {
				refused++
				if !errors.Is(err, ErrDamaged) || !bytes.Equal(content, read(t, path)) {
					t.Errorf("page %d: Open = %v; want ErrDamaged, and the file unchanged", start/page, err)
				}
				continue
			}
			must(t, s.subscribe(&watcher{func(u presence.Update) {
				if len(u.Entries) != count {
					t.Errorf("page %d: opened with %d entries of %d", start/page, len(u.Entries), count)
				}
			}}))
			must(t, s.Close())
		}
	}
	if refused == 0 {
		t.Error("no damage was noticed")
	}
}

func FuzzEntry(f *testing.F) {
	f.Add([]byte("key"), encodeEntry(presence.Entry{Key: "key", Value: []byte("value"), Created: 1, Revision: 2}))
	f.Add([]byte{}, []byte{})
	f.Fuzz(func(t *testing.T, key, stored []byte) {
		if e, err := decodeEntry(key, stored); err == nil && !bytes.Equal(encodeEntry(e), stored) {
			t.Errorf("%x decodes to %+v, which encodes differently", stored, e)
		}
		e, err := decodeEntry(key, encodeEntry(presence.Entry{Key: string(key), Value: stored}))
		if len(stored) > 0 && (err != nil || !bytes.Equal(e.Value, stored)) {
			t.Errorf("the value %x comes back as %x, %v", stored, e.Value, err)
		}
	})
}
