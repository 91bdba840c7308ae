package presence

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"
)

// maxDrift is how much faster this process's clock may run than a zone's: one
// part in so many.
const maxDrift = 1000

// Zone says whom an Import listens to. Take it from the zone's credentials: a
// zone can only write under the name and the tenant given here.
type Zone struct {
	// Name is the id of the zone's own node, and the Zone of the nodes it sends.
	Name string
	// Tenant, if set, is the tenant of the zone and of all its nodes; those that
	// name another are skipped. If it is empty, each node keeps its own.
	Tenant string
	// Payload is up to 4 KiB to keep with the zone's subscription.
	Payload []byte
}

// Import records the nodes that one call of Export sends, and the zone itself as
// a node of kind "Zone", with this call as a subscription. It calls receive for
// each message, and returns when that fails, a message is invalid or the Tracker
// has closed. It returns nil for io.EOF.
//
// The nodes have the status that the zone gives them while the zone is online
// and reports, and are Unknown otherwise. A zone whose news is half of the
// store's lease old (five seconds if it has none) is Unknown too, until more comes.
// Several instances of one zone may be imported at once, by any instances.
func (t *Tracker) Import(zone Zone, receive func() (message []byte, err error)) error {
	if err := checkKey(Key{Tenant: zone.Tenant, ID: zone.Name}); err != nil {
		return fmt.Errorf("presence: importing a zone: %w", err)
	}
	if len(zone.Payload) > maxPayloadBytes {
		return fmt.Errorf("presence: importing zone %q: the payload is longer than %d bytes", zone.Name, maxPayloadBytes)
	}
	link := t.ledger.begin(record{
		Node: zone.Name, Tenant: zone.Tenant, Kind: "Zone", Link: linkBehind,
		Subscription: Subscription{Delta: true, Payload: slices.Clone(zone.Payload)},
	})
	if link == nil {
		return ErrClosed
	}
	defer t.ledger.end(link, Disconnected, "") // unless it has ended for another reason
	im := &importer{t: t, zone: zone, link: link, deadline: time.Now().Add(t.zoneTimeout(0))}
	im.alarm = time.AfterFunc(time.Until(im.deadline), im.checkDeadline)
	defer im.alarm.Stop()
	for {
		message, err := receive()
		if errors.Is(err, io.EOF) {
			t.ledger.end(link, Closed, "")
			return nil
		}
		if err != nil {
			return err
		}
		if errors.Is(t.Err(), ErrClosed) {
			return ErrClosed
		}
		if err := im.apply(message); err != nil {
			t.ledger.end(link, Rejected, err.Error())
			return fmt.Errorf("presence: importing zone %q: %w", zone.Name, err)
		}
	}
}

// zoneTimeout is how long a message of some Age is believed. It leaves the other
// half of the lease for all instances to hear of a zone's silence.
func (t *Tracker) zoneTimeout(age int) time.Duration {
	lease := cmp.Or(t.view.storeLease(), defaultLease)
	return min(lease/2, zoneShare(lease, linkShare-age))
}

type importer struct {
	t     *Tracker
	zone  Zone
	link  *stream
	alarm *time.Timer // rings at deadline

	seq     uint64        // of the last message
	elapsed time.Duration // in it
	read    time.Time     // the latest that its state can have been read

	mu       sync.Mutex // orders the alarm and the messages
	deadline time.Time
}

func (im *importer) checkDeadline() {
	im.mu.Lock()
	defer im.mu.Unlock()
	if !time.Now().Before(im.deadline) {
		im.t.ledger.setLink(im.link, linkSilent)
	}
}

func (im *importer) apply(message []byte) error {
	m, err := im.decode(message)
	if err != nil {
		return err
	}
	im.date(m)
	var nodes []Node
	for _, encoded := range m.Nodes {
		n, err := im.decodeNode(encoded)
		if err != nil {
			im.t.opts.Logger.Warn("presence: skipping a node of a zone", "zone", im.zone.Name, "id", clip(n.ID, maxIDBytes), "error", err)
			m.Removed = append(m.Removed, n.Key()) // what was known of it no longer holds
			continue
		}
		nodes = append(nodes, n)
	}
	var removed []Key
	for _, key := range m.Removed {
		if key, err := im.localKey(key); err == nil {
			removed = append(removed, key)
		}
	}
	im.t.ledger.importNodes(im.link, nodes, removed)
	if m.More {
		return nil
	}

	im.mu.Lock()
	defer im.mu.Unlock()
	im.deadline = im.read.Add(im.t.zoneTimeout(m.Age))
	left := time.Until(im.deadline)
	im.alarm.Reset(left)
	switch {
	case left <= 0:
		im.t.ledger.setLink(im.link, linkSilent)
	case m.Failing:
		im.t.ledger.setLink(im.link, linkBehind)
	default:
		im.t.ledger.setLink(im.link, linkCurrent)
	}
	return nil
}

func (im *importer) decode(message []byte) (exportMessage, error) {
	var m exportMessage
	if len(message) > maxMessageBytes {
		return m, fmt.Errorf("a message has %d bytes, and the limit is %d", len(message), maxMessageBytes)
	}
	switch err := json.Unmarshal(message, &m); {
	case m.Format > exportFormat:
		return m, fmt.Errorf("its messages have format %d, and this version reads only %d", m.Format, exportFormat)
	case err != nil:
		return m, fmt.Errorf("a message is not from Export: %w", err)
	case m.Format != exportFormat || m.Elapsed < 0 || m.Age < 0 || m.Age > 100:
		return m, errors.New("a message is not from Export")
	case m.Seq != im.seq+1:
		return m, fmt.Errorf("message %d came where %d was due: the transport must carry one Export, whole and in order", m.Seq, im.seq+1)
	}
	im.seq = m.Seq
	return m, nil
}

// date works out when a message's state was read. That was before its arrival,
// and no longer after the last one's than the zone measured. So messages that
// sat in a queue do not pass for news, and only spans of time are compared.
func (im *importer) date(m exportMessage) {
	read, span := time.Now(), m.Elapsed-im.elapsed
	if latest := im.read.Add(span).Add(span / maxDrift); m.Seq > 1 && latest.Before(read) {
		read = latest
	}
	im.read, im.elapsed = read, m.Elapsed
}

// decodeNode returns a node under its key here. With an error, it has the key
// that the zone gave.
func (im *importer) decodeNode(encoded []byte) (Node, error) {
	var n Node
	switch err := json.Unmarshal(encoded, &n); {
	case err != nil:
		return n, err
	case len(n.Subscriptions) == 0 || !slices.Contains([]Status{Online, Offline, Unknown}, n.Status):
		return n, errors.New("it has no subscription, or no status")
	}
	// The size that counts is the stored one, which escapes may make larger.
	if size := len(marshal(&n)); size == 0 || size > maxNodeBytes {
		return n, fmt.Errorf("it cannot be stored in %d bytes", maxNodeBytes)
	}
	key, err := im.localKey(n.Key())
	if err != nil {
		return n, err
	}
	n.Zone, n.Tenant = key.Zone, key.Tenant
	return n, nil
}

func (im *importer) localKey(key Key) (Key, error) {
	if im.zone.Tenant != "" && key.Tenant != "" && key.Tenant != im.zone.Tenant {
		return key, errors.New("its tenant is not the zone's")
	}
	key.Zone, key.Tenant = im.zone.Name, cmp.Or(im.zone.Tenant, key.Tenant)
	return key, checkKey(key)
}
