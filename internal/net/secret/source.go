package secret

import (
	"crypto/sha256"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/config"
)

const (
	maxSourceBytes  = 16 << 20
	recheckInterval = time.Second
	readPatience    = 250 * time.Millisecond // how long a read of the files may hold up other handshakes
)

// source is a data source, with the field that it came from.
type source struct {
	field string
	data  *corev3.DataSource
}

// rotating is a value parsed from data sources. If some are files, a reader looks at them again at most once a second.
// While they are missing or do not parse, as in the middle of a rotation, the last good value stays, and the log
// says so once for each cause.
type rotating[T any] struct {
	value atomic.Pointer[T]
	rotation
}

// rotation is the part of a [rotating] that is the same for every type, and so is compiled once.
type rotation struct {
	lack    atomic.Pointer[closedError]   // of the files, until they can be used again
	seen    atomic.Pointer[[]stamp]       // the files just before they were last read
	sources []source                      // nil if none is a file
	parse   func(contents [][]byte) error // and store the value
	log     *slog.Logger

	mu      sync.Mutex
	checked time.Time     // when the last read ended, or the one under way began
	reading chan struct{} // nil unless a read is under way, and closed when that ends

	// Owned by whoever reads.
	sums     [][sha256.Size]byte // of the contents that were parsed last
	parseErr error               // what came of that
	logged   string              // the failure that was logged last; empty after a success
}

// load reads and parses the sources. It returns nil if it rejects them. Errors of parse may be [config.Findings].
func load[T any](r config.Report, parse func([][]byte) (*T, error), sources ...source) *rotating[T] {
	v := new(rotating[T])
	v.parse = func(contents [][]byte) error {
		value, err := parse(contents)
		if err == nil {
			v.value.Store(value)
		}
		return err
	}
	if !v.start(r, sources) {
		return nil
	}
	return v
}

// start reads the sources for the first time, and reports whether they could be used.
func (v *rotation) start(r config.Report, sources []source) bool {
	v.sources, v.log, v.checked = sources, r.Logger(), time.Now()
	inFiles := slices.ContainsFunc(sources, func(s source) bool { return s.data.GetFilename() != "" })
	if err := v.refresh(); err != nil {
		if inFiles {
			err = blameFiles(err)
		}
		r.Fail("", err)
		return false
	}
	if !inFiles {
		v.sources, v.sums = nil, nil
		v.seen.Store(nil)
	}
	return true
}

// ErrFiles matches a rejection that a change of the files may end.
var ErrFiles = errors.New("the files of a secret cannot be used")

type fileFault struct{ error }

func (f fileFault) Unwrap() error      { return f.error }
func (fileFault) Is(target error) bool { return target == ErrFiles }

// blameFiles makes err match [ErrFiles], and keeps the fields that it names.
func blameFiles(err error) error {
	findings, ok := err.(config.Findings) //nolint:errorlint // a wrapper's own text would be lost
	if !ok {
		return fileFault{err}
	}
	for i := range findings {
		findings[i].Err = fileFault{findings[i].Err}
	}
	return findings
}

func (v *rotation) refresh() error {
	v.seen.Store(new(v.stamps()))
	contents, sums := make([][]byte, len(v.sources)), make([][sha256.Size]byte, len(v.sources))
	var unread config.Findings
	for i, s := range v.sources {
		data, err := config.ReadDataSource(s.data, maxSourceBytes)
		if err != nil {
			unread = append(unread, config.Finding{Path: s.field, Err: err})
		}
		contents[i], sums[i] = data, sha256.Sum256(data)
	}
	if unread != nil {
		return unread
	}
	if v.sums != nil && slices.Equal(sums, v.sums) {
		return v.parseErr
	}
	v.sums, v.parseErr = sums, v.parse(contents)
	return v.parseErr
}

// note records the outcome of a refresh, and logs it if it differs from the last.
func (v *rotation) note(err error) {
	if errors.Is(err, errors.ErrUnsupported) {
		v.lack.Store(&closedError{err})
	} else if err == nil {
		v.lack.Store(nil)
	}
	var cause string
	if err != nil {
		cause = err.Error()
	}
	if cause == v.logged {
		return
	}
	v.logged = cause
	var files []string
	for _, s := range v.sources {
		if name := s.data.GetFilename(); name != "" {
			files = append(files, name)
		}
	}
	switch {
	case v.lack.Load() != nil:
		v.log.Warn("the files of a secret cannot be used, so a certificate serves on, and a validation context is closed", "files", files, "error", err)
	case err != nil:
		v.log.Warn("the files of a secret cannot be used, so its last good value serves on", "files", files, "error", err)
	default:
		v.log.Info("the files of a secret can be used again", "files", files)
	}
}

// get returns the current value; nil if v is.
func (v *rotating[T]) get() *T {
	if v == nil {
		return nil
	}
	if v.sources != nil {
		v.recheck()
	}
	return v.value.Load()
}

// recheck reads the files if that is due. Other callers wait for the read, since after a quiet time the old value may
// have expired; but not for long, so that a stuck disk holds up one handshake and not all.
func (v *rotation) recheck() {
	v.mu.Lock()
	reading, age := v.reading, time.Since(v.checked)
	due := reading == nil && age >= recheckInterval
	if due {
		v.reading, v.checked = make(chan struct{}), time.Now()
	}
	v.mu.Unlock()

	switch {
	case due:
		v.note(v.refresh())
		v.mu.Lock()
		defer v.mu.Unlock()
		close(v.reading)
		v.reading, v.checked = nil, time.Now()
	case reading != nil:
		select {
		case <-reading:
		case <-time.After(readPatience - age):
		}
	}
}

// present reports whether all the files still exist.
func (v *rotating[T]) present() bool {
	if v == nil {
		return true
	}
	for _, s := range v.sources {
		if name := s.data.GetFilename(); name != "" {
			if _, err := os.Stat(name); err != nil {
				return false
			}
		}
	}
	return true
}

func fieldError(field string, err error) error { return config.Findings{{Path: field, Err: err}} }
