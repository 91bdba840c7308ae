package presence

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func sampleRecords(t testing.TB, format string) []Entry {
	data, err := os.ReadFile("testdata/records-" + format + ".jsonl")
	if err != nil {
		t.Fatal(err)
	}
	var entries []Entry
	for line := range bytes.Lines(data) {
		var r record
		if err := json.Unmarshal(line, &r); err != nil {
			t.Fatal(err)
		}
		entries = append(entries, Entry{Key: r.key(), Value: bytes.TrimSpace(line), Created: 1, Revision: 1})
	}
	return entries
}

func allSamples(t testing.TB) []Entry {
	return append(sampleRecords(t, "v1"), sampleRecords(t, "v2")...)
}

func TestSampleOfFormat2(t *testing.T) {
	v := newView(slog.New(slog.DiscardHandler))
	v.apply(Update{Reset: true, Entries: sampleRecords(t, "v2"), Sessions: []string{"S"}})
	got, s := map[Key]string{}, v.snapshot()
	for key, n := range s.nodes {
		node := s.look(n).export(10)
		got[key] = fmt.Sprintf("%s %s %s", node.Kind, node.Status, node.Subscriptions[0].Payload)
	}
	want := map[Key]string{
		{Tenant: "acme", ID: "east"}:                "Zone online 2.9",
		{Zone: "east", Tenant: "acme", ID: "web-1"}: "Dataplane online 1.31",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestRecordsAreWrittenAsInTheSample(t *testing.T) {
	for _, e := range allSamples(t) {
		r, err := decodeRecord(e)
		if got := r.write(0).Value; err != nil || !bytes.Equal(got, e.Value) {
			t.Errorf("got %s, %v\nwant %s", got, err, e.Value)
		}
	}
}

func TestUnreadableRecordsAreLeftAlone(t *testing.T) {
	entries := sampleRecords(t, "v1")
	entries[0].Value = bytes.Replace(entries[0].Value, []byte(`"format":1`), []byte(`"format":3`), 1)
	entries = append(entries, Entry{Key: "junk", Value: []byte("{")}, Entry{Key: "copy", Value: entries[1].Value})
	v := newView(slog.New(slog.DiscardHandler))
	v.apply(Update{Reset: true, Entries: entries})
	if s := v.snapshot(); s.err != nil || len(v.entries) != 1 || s.nodes[Key{ID: "east"}] == nil {
		t.Errorf("the view has %v, %v; want only east", v.entries, s.err)
	}
}

// Whatever the store holds, no node is online without a live session.
func FuzzRecord(f *testing.F) {
	samples := allSamples(f)
	for _, e := range samples {
		f.Add(e.Key, e.Value)
	}
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		v := newView(slog.New(slog.DiscardHandler))
		v.apply(Update{Reset: true, Entries: samples})
		v.apply(Update{Entries: []Entry{{Key: key, Value: value, Created: 2, Revision: 2}}})
		s := v.snapshot()
		for id, n := range s.nodes {
			want, chores := Unknown, v.markChores()
			if id.Zone == "" {
				want, chores = Offline, append(chores, n.chores(1, time.Hour)...)
			} else {
				chores = append(chores, s.importChores(n)...)
			}
			if got := s.look(n).export(1); got.Key() != id || got.Status != want || len(got.Subscriptions) == 0 {
				t.Errorf("node %q is %+v", id, got)
			}
			for _, w := range chores {
				if w.IfRevision == 0 || v.entries[w.Key] == nil {
					t.Errorf("chore %+v is not tied to an entry", w)
				}
			}
		}
		if v.apply(Update{Reset: true}); len(v.nodes)+len(v.entries)+len(v.marks) != 0 {
			t.Errorf("left after a reset: %v, %v", v.nodes, v.entries)
		}
	})
}

// Each failed attempt offers streams to the store, which must not make the
// ledger keep them all.
func TestLedgerIsBoundedThroughRepeatedSessionLoss(t *testing.T) {
	l := newLedger("")
	for range 5 {
		var streams []*stream
		for range maxBacklog / 2 {
			streams = append(streams, l.begin(record{Node: "node"}))
		}
		due, _ := l.due(true)
		l.offer(due, "")
		l.sessionLost(due)
		for _, s := range streams {
			l.end(s, Closed, "")
		}
	}
	if len(l.dirty) != maxBacklog || l.backlog != maxBacklog || len(l.open) != 0 {
		t.Errorf("%d streams wait, counted as %d, and %d nodes are open", len(l.dirty), l.backlog, len(l.open))
	}
}
