package boltstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

var (
	// ErrLocked means that another Store, in any process, has the file open.
	ErrLocked = errors.New("locked by another process")
	// ErrDamaged means that the file is not an intact bbolt database.
	ErrDamaged = errors.New("damaged, or not a presence database")
)

// lockTimeout gives a predecessor that is exiting the time to let go.
const lockTimeout = time.Second

func openFile(path string) (*bolt.DB, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("not a regular file")
	case info.Size() > 0:
		if err := inspect(path); err != nil {
			return nil, err
		}
	}
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: lockTimeout})
	if err != nil {
		return nil, classify(err)
	}
	if err := db.Update(initialize); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func initialize(tx *bolt.Tx) error {
	if tx.Bucket([]byte(metaBucket)) != nil {
		return nil
	}
	meta, err := tx.CreateBucket([]byte(metaBucket))
	if err != nil {
		return err
	}
	if _, err := tx.CreateBucket([]byte(entriesBucket)); err != nil {
		return err
	}
	return meta.Put([]byte(formatKey), []byte(format))
}

// classify names the cause of an error from bolt.Open: whatever is not the lock
// or the operating system is the file's content.
func classify(err error) error {
	var errno syscall.Errno
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return ErrLocked
	case errors.As(err, &errno):
		return err
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

// inspect checks an existing file through a read-only descriptor.
func inspect(path string) error {
	var file *os.File
	defer func() {
		// If bolt.Open panics, its mapping outlives the descriptor and would
		// keep the lock. Otherwise the file is closed, and this does nothing.
		if conn, err := file.SyscallConn(); err == nil {
			_ = conn.Control(func(fd uintptr) { _ = syscall.Flock(int(fd), syscall.LOCK_UN) })
			_ = file.Close()
		}
	}()
	return guard(func() error {
		db, err := bolt.Open(path, 0, &bolt.Options{
			ReadOnly:        true,
			PreLoadFreelist: true,
			Timeout:         lockTimeout,
			OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
				file, err = os.OpenFile(name, flag, mode)
				return file, err
			},
		})
		if err != nil {
			return classify(err)
		}
		defer db.Close()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		return db.View(func(tx *bolt.Tx) error {
			if info.Size() < tx.Size() {
				return fmt.Errorf("%w: cut short, at %d bytes of %d", ErrDamaged, info.Size(), tx.Size())
			}
			if err := checkContent(tx); err != nil {
				return err
			}
			// Check reads on a goroutine of its own, where a fault cannot be
			// caught, so it comes after everything has been read on this one.
			var first error
			for err := range tx.Check() {
				if first == nil {
					first = fmt.Errorf("%w: %w", ErrDamaged, err)
				}
			}
			return first
		})
	})
}

func checkContent(tx *bolt.Tx) error {
	if name, _ := tx.Cursor().First(); name == nil && tx.ID() <= 1 {
		return nil // its creator died before the first transaction
	}
	meta, entries := tx.Bucket([]byte(metaBucket)), tx.Bucket([]byte(entriesBucket))
	if meta == nil {
		return fmt.Errorf("%w: no bucket %q", ErrDamaged, metaBucket)
	}
	if got := meta.Get([]byte(formatKey)); string(got[:min(len(got), 16)]) != format {
		return fmt.Errorf("its format is %q, and this version reads only %q", got[:min(len(got), 16)], format)
	}
	if entries == nil {
		return fmt.Errorf("%w: no bucket %q", ErrDamaged, entriesBucket)
	}
	return entries.ForEach(func(key, _ []byte) error {
		// Searching for the key reads the branch pages too.
		_, err := decodeEntry(key, entries.Get(key))
		return err
	})
}

// guard turns the ways in which bbolt meets a damaged page, a panic or a fault
// in the mapped file, into an error.
func guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, r)
		}
	}()
	return f()
}
