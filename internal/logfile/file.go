// Package logfile appends lines to files without holding up whoever has them to write. [Firsts] spares any log a flood.
package logfile

import (
	"bytes"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	flushDelay = 50 * time.Millisecond
	lastFlush  = time.Second // how long a full pipe may hold up closing
	maxPending = 16 << 20    // bytes that may wait for one file; further lines are dropped
)

// The paths that stand for the standard streams.
const (
	Stdout = "/dev/stdout"
	Stderr = "/dev/stderr"
)

// File buffers lines, so that a slow disk or pipe holds up nobody. It owns a goroutine only while it writes.
type File struct {
	path   string
	logger *slog.Logger

	mu       sync.Mutex
	out      *os.File   // nil until it has been opened
	replaced []*os.File // the flush may be writing to one of these, and closes them
	closed   bool
	pending  []byte
	timer    *time.Timer    // set from the first pending line until a flush finds none
	flushed  chan struct{}  // set along with timer, and closed by that flush
	dropped  int            // since the last flush
	lost     *atomic.Uint64 // the latest writer's counter, which is sure to be still shown

	warnings Firsts[struct{}]
}

// Open opens a file, and creates it if need be. The logger is told of lines that are lost.
func Open(path string, logger *slog.Logger) (*File, error) {
	f := unopened(path, logger)
	return f, f.Reopen()
}

// unopened returns a file that its first flush opens.
func unopened(path string, logger *slog.Logger) *File {
	f := &File{path: path, logger: logger}
	switch path { // opening these by name fails where they are sockets
	case Stdout:
		f.out = os.Stdout
	case Stderr:
		f.out = os.Stderr
	}
	return f
}

// open has O_NONBLOCK, with which a named pipe that nobody reads is an error and not a wait.
func (f *File) open() (*os.File, error) {
	return os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o644)
}

func (f *File) standard() bool { return f.path == Stdout || f.path == Stderr }

// Reopen moves on to the file that now has the name, if that is another.
func (f *File) Reopen() error {
	if f.standard() {
		return nil
	}
	next, err := f.open()
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed || same(f.out, next) {
		return next.Close()
	}
	old := f.out
	f.out = next
	if old == nil {
		return nil
	}
	if f.timer == nil {
		return old.Close()
	}
	_ = old.SetWriteDeadline(time.Now().Add(lastFlush)) // a regular file has no deadlines
	f.replaced = append(f.replaced, old)
	return nil
}

func same(a, b *os.File) bool {
	x, errX := a.Stat()
	y, errY := b.Stat()
	return errX == nil && errY == nil && os.SameFile(x, y)
}

// Close writes out what is pending.
func (f *File) Close() error {
	out, flushed := f.stop()
	if f.standard() { // nothing can interrupt a write to one of these, so a stalled one is left behind
		select {
		case <-flushed:
		case <-time.After(lastFlush):
		}
		return nil
	}
	if out == nil { // a flush that opens it now also closes it
		<-flushed
		return nil
	}
	_ = out.SetWriteDeadline(time.Now().Add(lastFlush))
	<-flushed
	return out.Close()
}

// stop starts the last flush at once, and returns a channel that is closed when nothing is pending.
func (f *File) stop() (*os.File, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	if f.timer == nil {
		f.flushed = make(chan struct{})
		close(f.flushed)
	} else if f.timer.Stop() {
		f.timer.Reset(0)
	}
	return f.out, f.flushed
}

// Write queues a line, which it does not keep. If the line is dropped, now or later, lost counts it.
func (f *File) Write(line []byte, lost *atomic.Uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.pending) > maxPending || f.closed {
		f.dropped++
		lost.Add(1)
		return
	}
	f.pending, f.lost = append(f.pending, line...), lost
	if f.timer == nil {
		f.flushed = make(chan struct{})
		f.timer = time.AfterFunc(flushDelay, f.flush)
	}
}

func (f *File) flush() {
	for {
		f.mu.Lock()
		for _, old := range f.replaced {
			old.Close()
		}
		out, batch, dropped, lost := f.out, f.pending, f.dropped, f.lost
		f.replaced, f.pending, f.dropped = nil, nil, 0
		if len(batch) == 0 {
			f.timer = nil
			close(f.flushed)
			f.mu.Unlock()
			return
		}
		f.mu.Unlock()
		n, err := f.send(out, batch)
		if err != nil {
			unwritten := max(bytes.Count(batch[n:], []byte{'\n'}), 1)
			lost.Add(uint64(unwritten))
			dropped += unwritten
		}
		if dropped > 0 && f.warnings.Is(struct{}{}) {
			f.logger.Warn("lines of a log were lost", "path", f.path, "dropped", dropped, "error", err)
		}
	}
}

// send writes to out. If that is nil, it opens the file first.
func (f *File) send(out *os.File, batch []byte) (int, error) {
	if out != nil {
		return out.Write(batch)
	}
	out, err := f.open()
	if err != nil {
		return 0, err
	}
	f.mu.Lock()
	kept := !f.closed && f.out == nil
	if kept {
		f.out = out
	}
	f.mu.Unlock()
	if !kept {
		defer out.Close()
		_ = out.SetWriteDeadline(time.Now().Add(lastFlush))
	}
	return out.Write(batch)
}
