package xds

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// FuzzCacheFile adds a right checksum, so that the contents are reached. What is read must survive being written.
func FuzzCacheFile(f *testing.F) {
	sample, err := os.ReadFile("testdata/v1.cache")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample[:len(sample)-crc32.Size])
	f.Add([]byte(cacheMagic + "\x01\x00\xff\xff\xff\xff\x0f"))
	f.Add([]byte(cacheMagic + "\x02"))
	f.Fuzz(func(t *testing.T, data []byte) {
		node, types, err := decodeCache(binary.BigEndian.AppendUint32(bytes.Clone(data), crc32.ChecksumIEEE(data)))
		if err != nil {
			if !errors.Is(err, errDamaged) {
				t.Fatalf("%v would not set the file aside", err)
			}
			return
		}
		var again bytes.Buffer
		if err := encodeCache(&again, node, types); err != nil {
			t.Fatal(err)
		}
		gotNode, got, err := decodeCache(again.Bytes())
		if diff := cmp.Diff(types, got, cmp.AllowUnexported(cachedType{}, cachedResource{}, body{})); err != nil || gotNode != node || diff != "" {
			t.Fatalf("read back node %q, want %q; error %v; difference:\n%s", gotNode, node, err, diff)
		}
	})
}
