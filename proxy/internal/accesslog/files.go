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

	writers sync.WaitGroup // the scheduled or running flush

	mu      sync.Mutex
	pending []byte
	timer   *time.Timer // set from the first pending line until a flush finds none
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
	fs.mu.Lock()
	f.users--
	last := f.users == 0
	if last {
		delete(fs.open, f.path)
	}
	fs.mu.Unlock()
	if !last {
		return
	}
	own := f.path != stdout && f.path != stderr
	if own {
		_ = f.out.SetWriteDeadline(time.Now().Add(lastFlush)) // a regular file has no deadlines
	}
	f.mu.Lock()
	due := f.timer != nil && f.timer.Stop()
	f.mu.Unlock()
	if due {
		f.flush()
	}
	f.writers.Wait()
	if own {
		f.out.Close()
	}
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
		f.writers.Add(1)
		f.timer = time.AfterFunc(flushDelay, f.flush)
	}
}

func (f *file) flush() {
	defer f.writers.Done()
	for {
		f.mu.Lock()
		batch, dropped := f.pending, f.dropped
		f.pending, f.dropped = nil, 0
		if len(batch) == 0 {
			f.timer = nil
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
