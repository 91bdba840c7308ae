package accesslog

import (
	"log/slog"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	flushDelay = 50 * time.Millisecond
	lastFlush  = time.Second // how long a full pipe may hold up closing
	maxPending = 16 << 20    // bytes that may wait for one file; further lines are dropped

	stdout = "/dev/stdout"
	stderr = "/dev/stderr"
)

// Files shares one descriptor and buffer among the logs that name a path. The zero value is ready.
type Files struct {
	mu   sync.Mutex
	open map[string]*file
}

// file buffers lines, so that a slow disk or pipe never holds up a request. It owns a goroutine only while it writes.
type file struct {
	path   string
	out    *os.File
	logger *slog.Logger
	users  int // guarded by Files.mu

	mu      sync.Mutex
	pending []byte
	timer   *time.Timer   // set from the first pending line until a flush finds none
	flushed chan struct{} // set along with timer, and closed by that flush
	dropped int

	lastWarning time.Time // belongs to the flush
}

func (fs *Files) acquire(path string, logger *slog.Logger) (*file, error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f := fs.open[path]
	if f == nil {
		f = &file{path: path, logger: logger}
		switch path { // opening these by name fails where they are sockets
		case stdout:
			f.out = os.Stdout
		case stderr:
			f.out = os.Stderr
		default:
			var err error
			// With O_NONBLOCK, a named pipe that nobody reads is an error and not a wait.
			if f.out, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o644); err != nil {
				return nil, err
			}
		}
		if fs.open == nil {
			fs.open = map[string]*file{}
		}
		fs.open[path] = f
	}
	f.users++
	return f, nil
}

// release has the last user write out what is pending and close the file.
func (fs *Files) release(f *file) {
	own := f.path != stdout && f.path != stderr
	fs.mu.Lock()
	f.users--
	last := f.users == 0
	if last && own { // a standard stream stays, so that it never has more than one stalled write
		delete(fs.open, f.path)
	}
	fs.mu.Unlock()
	switch {
	case !last:
	case own:
		_ = f.out.SetWriteDeadline(time.Now().Add(lastFlush)) // a regular file has no deadlines
		<-f.hurry()
		f.out.Close()
	default: // nothing can interrupt a write to a standard stream, so a stalled one is left behind
		select {
		case <-f.hurry():
		case <-time.After(lastFlush):
		}
	}
}

// hurry starts the flush at once, and returns a channel that is closed when nothing is pending.
func (f *file) hurry() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.timer == nil {
		f.flushed = make(chan struct{})
		close(f.flushed)
	} else if f.timer.Stop() {
		f.timer.Reset(0)
	}
	return f.flushed
}

func (f *file) write(line []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.pending) > maxPending {
		f.dropped++
		return
	}
	f.pending = append(f.pending, line...)
	if f.timer == nil {
		f.flushed = make(chan struct{})
		f.timer = time.AfterFunc(flushDelay, f.flush)
	}
}

func (f *file) flush() {
	for {
		f.mu.Lock()
		batch, dropped := f.pending, f.dropped
		f.pending, f.dropped = nil, 0
		if len(batch) == 0 {
			f.timer = nil
			close(f.flushed)
			f.mu.Unlock()
			return
		}
		f.mu.Unlock()
		if _, err := f.out.Write(batch); (err != nil || dropped > 0) && time.Since(f.lastWarning) > time.Minute {
			f.lastWarning = time.Now()
			f.logger.Warn("access log lines were lost", "path", f.path, "dropped", dropped, "error", err)
		}
	}
}
