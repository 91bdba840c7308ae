package source

import (
	"encoding/binary"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// writers knows which files have been written to and not yet closed. One serves all of a Set, since a user may have only
// 128 inotify instances. It has no goroutine: each question reads the events so far. The zero value is ready for use.
type writers struct {
	mu     sync.Mutex
	fd     int
	opened bool
	busy   map[watched]bool
}

// watched is a file, as events name it: by its own watch, or by its directory's and its name.
type watched struct {
	watch int
	name  string
}

// writing says whether a write to path is under way. It knows only of those since it was first asked about path.
func (w *writers) writing(path string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.opened {
		fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
		if err != nil {
			return false
		}
		w.fd, w.opened, w.busy = fd, true, map[watched]bool{}
	}
	// The file's own watch follows links and bind mounts. The directory's sees a new file from its first byte. A watch that
	// fails is -1, which no event has.
	const events = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_MOVE | unix.IN_DELETE
	own, _ := unix.InotifyAddWatch(w.fd, path, events)
	directory, _ := unix.InotifyAddWatch(w.fd, filepath.Dir(path), events)
	w.readEvents()
	return w.busy[watched{own, ""}] || w.busy[watched{directory, filepath.Base(path)}]
}

func (w *writers) readEvents() {
	var buffer [4096]byte
	for {
		n, err := unix.Read(w.fd, buffer[:])
		if err != nil || n <= 0 {
			return
		}
		for rest := buffer[:n]; len(rest) >= unix.SizeofInotifyEvent; {
			var event unix.InotifyEvent
			head, _ := binary.Decode(rest, binary.NativeEndian, &event) // it fits
			end := head + int(event.Len)
			file := watched{int(event.Wd), unix.ByteSliceToString(rest[head:end])}
			switch {
			case event.Mask&unix.IN_Q_OVERFLOW != 0:
				clear(w.busy)
			case event.Mask&unix.IN_MODIFY != 0:
				w.busy[file] = true
			default:
				delete(w.busy, file)
			}
			rest = rest[end:]
		}
	}
}

func (w *writers) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.opened {
		w.opened = false
		_ = unix.Close(w.fd) // nothing was written
	}
}
