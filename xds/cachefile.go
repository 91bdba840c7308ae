package xds

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/hearth/hearth/internal/proto/packed"
)

// The cache file, in which a number is an unsigned varint, and a text is its length and its bytes:
//
//	magic, format version, node id, number of types
//	for each type:     URL, version, 1 if it is the whole answer to a wildcard or else 0, number of resources
//	for each resource: name, version, bytes
//	the CRC-32 (IEEE) of all the above, in four bytes, big-endian
const (
	cacheMagic    = "hearth xds cache\n"
	cacheFormat   = 1
	maxCacheSize  = 1 << 30
	damagedSuffix = ".damaged"
	tempSuffix    = ".tmp"
)

var errDamaged = errors.New("not a usable cache file")

type cachedType struct {
	url, version string
	complete     bool
	resources    []cachedResource
	partial      map[string]bool // the collections that lack a member; not stored
}

type cachedResource struct {
	name, version string
	body          *body
}

// writeCache replaces the file in one step. If it cannot, it removes or empties the old one, which is now stale.
func writeCache(path, node string, types []cachedType) error {
	err := replaceFile(path, func(w io.Writer) error { return encodeCache(w, node, types) })
	if info, statErr := os.Stat(path); err != nil && statErr == nil && info.Mode().IsRegular() && os.Remove(path) != nil {
		return errors.Join(err, os.Truncate(path, 0))
	}
	return err
}

// changeable says whether writeCache can at least remove or empty the file. If not, it may have failed to before.
func changeable(path string) bool {
	if f, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
		return f.Close() == nil
	}
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+tempSuffix)
	return err == nil && errors.Join(f.Close(), os.Remove(f.Name())) == nil
}

func replaceFile(path string, write func(io.Writer) error) error {
	dir, prefix := filepath.Dir(path), filepath.Base(path)+tempSuffix
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	files, _ := os.ReadDir(dir) // at worst, what a crash has left stays
	for _, f := range files {
		if strings.HasPrefix(f.Name(), prefix) {
			_ = os.Remove(filepath.Join(dir, f.Name()))
		}
	}
	f, err := os.CreateTemp(dir, prefix)
	if err != nil {
		return err
	}
	err = errors.Join(write(f), f.Sync(), f.Close())
	if err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

func encodeCache(out io.Writer, node string, types []cachedType) error {
	sum := crc32.NewIEEE()
	w := bufio.NewWriterSize(io.MultiWriter(out, sum), 1<<16) // keeps its first error for Flush
	number := func(n int) { _, _ = w.Write(binary.AppendUvarint(w.AvailableBuffer(), uint64(n))) }
	text := func(s string) {
		number(len(s))
		_, _ = w.WriteString(s)
	}
	_, _ = w.WriteString(cacheMagic)
	number(cacheFormat)
	text(node)
	number(len(types))
	var buffer []byte
	for _, t := range types {
		text(t.url)
		text(t.version)
		if t.complete {
			number(1)
		} else {
			number(0)
		}
		number(len(t.resources))
		for _, r := range t.resources {
			text(r.name)
			text(r.version)
			number(r.body.wire.Len())
			_, _ = w.Write(r.body.wire.Borrow(&buffer))
		}
	}
	if err := w.Flush(); err != nil {
		return err
	}
	_, err := out.Write(sum.Sum(nil))
	return err
}

func readCache(path string) (node string, types []cachedType, err error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return "", nil, err
	case !info.Mode().IsRegular():
		return "", nil, errors.New("not a regular file")
	case info.Size() > maxCacheSize:
		return "", nil, fmt.Errorf("%w: larger than 1 GiB", errDamaged)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return "", nil, err
	}
	return decodeCache(data)
}

func decodeCache(data []byte) (node string, types []cachedType, err error) {
	end := len(data) - crc32.Size
	if end < len(cacheMagic) || !bytes.HasPrefix(data, []byte(cacheMagic)) || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return "", nil, fmt.Errorf("%w: the checksum does not match", errDamaged)
	}
	r := cacheReader{rest: data[len(cacheMagic):end]}
	if format := r.number(); format != cacheFormat {
		return "", nil, fmt.Errorf("%w: format %d is unknown", errDamaged, format)
	}
	node = r.text()
	for n := r.number(); n > 0 && !r.bad; n-- {
		t := cachedType{url: r.text(), version: r.text(), complete: r.number() == 1}
		for n := r.number(); n > 0 && !r.bad; n-- {
			name, version := r.text(), r.text()
			b := &body{wire: packed.Of(bytes.Clone(r.bytes())), version: version, foreign: true}
			t.resources, r.bad = append(t.resources, cachedResource{name, version, b}), r.bad || badName(name)
		}
		types = append(types, t)
	}
	if r.bad || len(r.rest) > 0 {
		return "", nil, fmt.Errorf("%w: its contents are malformed", errDamaged)
	}
	return node, types, nil
}

type cacheReader struct {
	rest []byte
	bad  bool
}

func (r *cacheReader) number() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.bad = true
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *cacheReader) bytes() []byte {
	n := r.number()
	if n > uint64(len(r.rest)) {
		r.bad = true
		return nil
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

func (r *cacheReader) text() string {
	b := r.bytes()
	r.bad = r.bad || !utf8.Valid(b)
	return string(b)
}
