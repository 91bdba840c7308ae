package boltstore

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/hearth/hearth/presence"
)

// The file has two buckets. A sample is in testdata.
const (
	// metaBucket holds formatKey, whose value is format.
	metaBucket = "hearth-presence"
	formatKey  = "format"
	format     = "1"
	// entriesBucket holds the entries, and its sequence is the last revision.
	entriesBucket = "entries"
)

// An entry is stored as a CRC-32 of its key and of all that follows, its two
// revisions, and its value. Numbers are big-endian. The checksum is there
// because bbolt has none for data pages.
const (
	createdAt  = 4
	revisionAt = createdAt + 8
	valueAt    = revisionAt + 8
)

func checksum(key, stored []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, stored[createdAt:])
}

func encodeEntry(e presence.Entry) []byte {
	stored := make([]byte, valueAt+len(e.Value))
	binary.BigEndian.PutUint64(stored[createdAt:], uint64(e.Created))
	binary.BigEndian.PutUint64(stored[revisionAt:], uint64(e.Revision))
	copy(stored[valueAt:], e.Value)
	binary.BigEndian.PutUint32(stored, checksum([]byte(e.Key), stored))
	return stored
}

// decodeEntry returns an entry whose Value is part of stored.
func decodeEntry(key, stored []byte) (presence.Entry, error) {
	if len(stored) <= valueAt || binary.BigEndian.Uint32(stored) != checksum(key, stored) {
		return presence.Entry{}, fmt.Errorf("%w: entry %q fails its checksum", ErrDamaged, key[:min(len(key), 64)])
	}
	return presence.Entry{
		Key:      string(key),
		Value:    stored[valueAt:],
		Created:  int64(binary.BigEndian.Uint64(stored[createdAt:])),
		Revision: int64(binary.BigEndian.Uint64(stored[revisionAt:])),
	}, nil
}
