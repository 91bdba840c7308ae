package secret

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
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
	*corev3.DataSource
}

func (s source) read() (data []byte, err error) {
	switch spec := s.GetSpecifier().(type) {
	case *corev3.DataSource_InlineBytes:
		data = spec.InlineBytes
	case *corev3.DataSource_InlineString:
		data = []byte(spec.InlineString)
	case *corev3.DataSource_EnvironmentVariable:
		text, ok := os.LookupEnv(spec.EnvironmentVariable)
		if !ok {
			return nil, fmt.Errorf("environment variable %s is not set", printable(spec.EnvironmentVariable))
		}
		data = []byte(text)
	case *corev3.DataSource_Filename:
		if data, err = readFile(spec.Filename); err != nil {
			if pe, ok := errors.AsType[*fs.PathError](err); ok {
				err = pe.Err
			}
			return nil, fmt.Errorf("file %s: %w", printable(spec.Filename), err)
		}
	default:
		return nil, errors.New("a value is required")
	}
	if len(data) > maxSourceBytes {
		return nil, fmt.Errorf("larger than the limit of %d bytes", maxSourceBytes)
	}
	return data, nil
}

// printable quotes a name, unless it looks like a key that was put in the wrong field.
func printable(name string) string {
	if strings.Contains(name, "-----") || strings.Contains(name, "\n") {
		return "[redacted]"
	}
	return fmt.Sprintf("%q", name)
}

func readFile(name string) ([]byte, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() { // opening a pipe would block
		return nil, errors.New("not a regular file")
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxSourceBytes+1))
}

// rotating is a value parsed from data sources. If some are files, a reader looks at them again at most once a second.
// While they are missing or do not parse, as in the middle of a rotation, the last good value stays.
type rotating[T any] struct {
	value   atomic.Pointer[T]
	sources []source // nil if none is a file
	parse   func(contents [][]byte) (*T, error)

	mu      sync.Mutex
	checked time.Time           // when the last read ended, or the one under way began
	reading chan struct{}       // nil unless a read is under way, and closed when that ends
	sums    [][sha256.Size]byte // of the contents that were parsed last; owned by whoever reads
}

// load reads and parses the sources. It returns nil if it rejects them. Errors of parse may be [config.Findings].
func load[T any](r config.Report, parse func([][]byte) (*T, error), sources ...source) *rotating[T] {
	v := &rotating[T]{sources: sources, parse: parse, checked: time.Now()}
	if err := v.refresh(); err != nil {
		r.Fail("", err)
		return nil
	}
	if !slices.ContainsFunc(sources, func(s source) bool { return s.GetFilename() != "" }) {
		v.sources, v.sums = nil, nil
	}
	return v
}

func (v *rotating[T]) refresh() error {
	contents, sums := make([][]byte, len(v.sources)), make([][sha256.Size]byte, len(v.sources))
	var unread config.Findings
	for i, s := range v.sources {
		var err error
		if contents[i], err = s.read(); err != nil {
			unread = append(unread, config.Finding{Path: s.field, Err: err})
		}
		sums[i] = sha256.Sum256(contents[i])
	}
	if unread != nil {
		return unread
	}
	if v.sums != nil && slices.Equal(sums, v.sums) {
		return nil
	}
	v.sums = sums
	value, err := v.parse(contents)
	if err == nil {
		v.value.Store(value)
	}
	return err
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
func (v *rotating[T]) recheck() {
	v.mu.Lock()
	reading, age := v.reading, time.Since(v.checked)
	due := reading == nil && age >= recheckInterval
	if due {
		v.reading, v.checked = make(chan struct{}), time.Now()
	}
	v.mu.Unlock()

	switch {
	case due:
		_ = v.refresh() // the last good value stays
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
		if name := s.GetFilename(); name != "" {
			if _, err := os.Stat(name); err != nil {
				return false
			}
		}
	}
	return true
}

func fieldError(field string, err error) error { return config.Findings{{Path: field, Err: err}} }
