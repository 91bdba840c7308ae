package presence

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

// recordFormat is the version of record's JSON form. A sample is in testdata.
const recordFormat = 1

// Limits on what a node or a callback can put in a record.
const (
	maxIDBytes    = 1024 // a stream with a longer node id is not tracked
	maxNameBytes  = 256  // instance, kind, type URL, version
	maxErrorBytes = 1024
	maxTypes      = 32 // on one stream
)

// record is the stored form of one subscription, under the subscription's ID.
// No two streams share a key, so no stream's write can undo another's.
type record struct {
	Format int    `json:"format"`
	Node   string `json:"node"`
	Kind   string `json:"kind,omitempty"`
	Parent string `json:"parent,omitempty"`
	// Session is the store session that vouches for an open subscription.
	Session string `json:"session"`
	// Seq orders the streams of one incarnation.
	Seq uint64 `json:"seq"`
	// OfflineFor is how long the node has been seen offline so far. It counts
	// only in the node's last written record: see ageing.
	OfflineFor   time.Duration `json:"offline_ns,omitempty"`
	Subscription Subscription  `json:"subscription"`
}

func (r *record) ended() bool { return r.Subscription.Reason != "" }

func (r *record) write(ifRevision int64) Write {
	// Only a year past 9999 can fail to marshal, and times come from the clock
	// or from JSON.
	value, _ := json.Marshal(r)
	return Write{Key: r.Subscription.ID, Value: value, IfRevision: ifRevision}
}

func decodeRecord(e Entry) (record, error) {
	var r record
	if err := json.Unmarshal(e.Value, &r); err != nil {
		return record{}, err
	}
	if r.Format != recordFormat {
		return record{}, fmt.Errorf("format is %d, and only %d is understood", r.Format, recordFormat)
	}
	if r.Node == "" || r.Subscription.ID != e.Key {
		return record{}, errors.New("no node id, or not under its own key")
	}
	return r, nil
}

// clip returns at most limit bytes of s, as valid UTF-8 that does not keep a
// longer s in memory.
func clip(s string, limit int) string {
	if len(s) > limit {
		s = strings.Clone(s[:limit])
	}
	return strings.ToValidUTF8(s, "")
}
