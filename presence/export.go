package presence

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"
)

const (
	// exportFormat is the version of exportMessage. A sample is in testdata.
	exportFormat = 1
	// heartbeat is the longest that an Export goes without a message.
	heartbeat = 500 * time.Millisecond
	// maxNodeBytes keeps an imported node within the size of a Write.
	maxNodeBytes = 256 << 10
	// A message is sent once it is this full, so none exceeds maxMessageBytes.
	fullMessageBytes = 512 << 10
	maxMessageBytes  = 1 << 20
)

// exportMessage is what Export sends to Import.
type exportMessage struct {
	Format int `json:"format"`
	// Seq counts the messages of one Export, from 1.
	Seq uint64 `json:"seq"`
	// Elapsed is how long after the Export's start the zone's state was read.
	Elapsed time.Duration     `json:"elapsed_ns"`
	Nodes   []json.RawMessage `json:"nodes,omitempty"` // each a Node
	Removed []Key             `json:"removed,omitempty"`
	// Age is how much of the bound had passed by then, in percent: see exportShare.
	Age int `json:"age,omitempty"`
	// More says that the rest of that state follows.
	More bool `json:"more,omitempty"`
	// Failing says that the zone cannot believe its store.
	Failing bool `json:"failing,omitempty"`
}

// Export reports the nodes of this zone, on all of its instances, to one call of
// Import in a global control plane. It sends every node, then each change, and a
// heartbeat twice a second. Nodes that this Tracker has imported are left out.
//
// send must deliver each message whole and in order, over any transport. A
// message is at most 1 MiB, and send may keep it. Export returns when send
// fails, ctx ends or the Tracker closes: then close the transport. A new
// connection needs a new Export.
func (t *Tracker) Export(ctx context.Context, send func(message []byte) error) error {
	e := &exporter{t: t, send: send, start: time.Now(), told: map[Key]sighting{}}
	for ctx.Err() == nil {
		changed, expires := t.view.next()
		if err := e.sendChanges(); err != nil {
			return err
		}
		wait := heartbeat
		if left := time.Until(expires); left > 0 {
			wait = min(wait, left)
		}
		select {
		case <-changed:
			sleep(ctx, watchPause)
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

type exporter struct {
	t     *Tracker
	send  func([]byte) error
	start time.Time
	seq   uint64
	told  map[Key]sighting
}

// sendChanges sends at least one message.
func (e *exporter) sendChanges() error {
	elapsed := time.Since(e.start)
	s := e.t.view.snapshot()
	s.exported = true
	switch {
	case errors.Is(s.err, ErrClosed):
		return s.err
	case s.err != nil:
		return e.sendMessage(exportMessage{Elapsed: elapsed, Failing: true})
	}
	maps.DeleteFunc(s.nodes, func(key Key, _ *node) bool { return key.Zone != "" })
	m, size := exportMessage{Elapsed: elapsed}, 0
	for _, key := range e.t.differences(s, e.told) {
		if size >= fullMessageBytes {
			m.More = true
			if err := e.sendMessage(m); err != nil {
				return err
			}
			m, size = exportMessage{Elapsed: elapsed}, 0
		}
		if n := s.nodes[key]; n != nil {
			e.told[key] = e.t.correct(s.look(n))
			encoded := encodeNode(e.told[key].export(e.t.opts.History))
			m.Nodes = append(m.Nodes, encoded)
			size += len(encoded) + 1
		} else {
			delete(e.told, key)
			m.Removed = append(m.Removed, key)
			size += len(`{"tenant":"","id":""},`) + len(`\u0000`)*(len(key.Tenant)+len(key.ID))
		}
	}
	m.Age = s.renewals.exportAge(s.now)
	return e.sendMessage(m)
}

func (e *exporter) sendMessage(m exportMessage) error {
	e.seq++
	m.Format, m.Seq = exportFormat, e.seq
	return e.send(marshal(&m))
}

// encodeNode leaves out what makes a node larger than maxNodeBytes: ended
// subscriptions before open ones, old before new, and at last the types.
func encodeNode(n Node) []byte {
	for {
		encoded := marshal(&n)
		switch {
		case len(encoded) <= maxNodeBytes:
			return encoded
		case len(n.Subscriptions) > 1:
			n.Subscriptions = halve(n.Subscriptions)
		case n.Subscriptions[0].Types != nil:
			n.Subscriptions[0].Types = nil
		default: // only a record that no Tracker wrote, and Import skips it
			return encoded
		}
	}
}

func halve(subs []Subscription) []Subscription {
	excess := len(subs) / 2
	subs = slices.DeleteFunc(subs, func(s Subscription) bool {
		drop := s.Reason != "" && excess > 0
		if drop {
			excess--
		}
		return drop
	})
	return subs[excess:]
}
