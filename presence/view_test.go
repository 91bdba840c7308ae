package presence

import (
	"log/slog"
	"testing"
)

// BenchmarkOneIDFor10000Streams is a fleet that shares a node id, as
// go-control-plane's snapshot cache invites. Each stream is written twice.
func BenchmarkOneIDFor10000Streams(b *testing.B) {
	l := newLedger("")
	var entries []Entry
	for i := range 10_000 {
		w := l.begin(record{Node: "fleet"}).rec.write(0)
		entries = append(entries, Entry{Key: w.Key, Value: w.Value, Created: int64(i + 1)})
	}
	for b.Loop() {
		v := newView(slog.New(slog.DiscardHandler))
		for revision := range int64(2) {
			for i := range entries {
				entries[i].Revision = revision
			}
			for i := 0; i < len(entries); i += writeBatch {
				v.apply(Update{Entries: entries[i : i+writeBatch], Sessions: []string{""}})
			}
		}
		if got := len(v.nodes[Key{ID: "fleet"}].entries); got != len(entries) {
			b.Fatalf("the node has %d entries", got)
		}
	}
}
