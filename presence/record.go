package presence

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
)

// The versions of record's JSON form, each with a sample in testdata. A record
// is written in the first unless a reader of only that would mistake it, so old
// and new instances can share a store.
const (
	plainFormat    = 1
	extendedFormat = 2 // adds tenants, zones and forgetting
)

// Limits on what a node or a callback can put in a record.
const (
	maxIDBytes      = 1024 // a stream with a longer id or tenant is not tracked
	maxNameBytes    = 256  // instance, kind, type URL, version
	maxErrorBytes   = 1024
	maxPayloadBytes = 4 << 10
	maxTypes        = 32 // on one stream
)

// record is the value of one entry of the store. It is a subscription, unless
// Imported or Forgets is set.
type record struct {
	Format int    `json:"format"`
	Node   string `json:"node"`
	Tenant string `json:"tenant,omitempty"`
	Zone   string `json:"zone,omitempty"`
	Kind   string `json:"kind,omitempty"`
	Parent string `json:"parent,omitempty"`
	// Session is the store session that vouches for an open subscription.
	Session string `json:"session"`
	// Seq orders the streams of one incarnation.
	Seq uint64 `json:"seq"`
	// OfflineFor is how long the node has been seen offline so far. It counts
	// only in the node's last written record: see ageing.
	OfflineFor time.Duration `json:"offline_ns,omitempty"`
	// Link is set if the subscription imports a zone.
	Link         linkState    `json:"link,omitempty"`
	Subscription Subscription `json:"subscription,omitzero"`

	// Imported makes the record a node of a zone.
	Imported *imported `json:"imported,omitempty"`
	// Forgets makes the record a mark that hides the subscription of this ID.
	Forgets string `json:"forgets,omitempty"`
}

// linkState says how far the nodes that one Import brought can be believed.
type linkState string

const (
	linkBehind  linkState = "behind"  // the zone answers, but not all of its state is here
	linkCurrent linkState = "current" // the nodes are as the zone has them
	linkSilent  linkState = "silent"  // the zone has not been heard in time
)

// imported is what a zone last said of one node, over one link. It is immutable.
type imported struct {
	Key           string         `json:"key"`  // in the store
	Link          string         `json:"link"` // the ID of the zone's subscription
	ZoneTenant    string         `json:"zone_tenant,omitempty"`
	Status        Status         `json:"status"`
	Subscriptions []Subscription `json:"subscriptions"`
}

func (r *record) node() Key { return Key{Zone: r.Zone, Tenant: r.Tenant, ID: r.Node} }

// zone is the node that stands for the zone of an imported record.
func (r *record) zone() Key { return Key{Tenant: r.Imported.ZoneTenant, ID: r.Zone} }

func (r *record) ended() bool { return r.Subscription.Reason != "" }

// claimsOpen reports whether r is a subscription with no recorded end.
func (r *record) claimsOpen() bool { return r.Imported == nil && r.Forgets == "" && !r.ended() }

func (r *record) key() string {
	switch {
	case r.Imported != nil:
		return r.Imported.Key
	case r.Forgets != "":
		return markKey(r.Forgets)
	}
	return r.Subscription.ID
}

func markKey(subscription string) string { return "forget/" + subscription }

func (r *record) write(ifRevision int64) Write {
	stored := *r
	stored.Format = plainFormat
	if r.Tenant != "" || r.Link != "" || r.Imported != nil || r.Forgets != "" {
		stored.Format = extendedFormat
	}
	return Write{Key: r.key(), Value: marshal(&stored), IfRevision: ifRevision}
}

// marshal encodes one of this package's own types. Only a year past 9999 could
// fail, and times come from the clock or from JSON.
func marshal[T record | Node | exportMessage](v *T) []byte {
	data, _ := json.Marshal(v)
	return data
}

func decodeRecord(e Entry) (record, error) {
	var r record
	if err := json.Unmarshal(e.Value, &r); err != nil {
		return record{}, err
	}
	switch {
	case r.Format != plainFormat && r.Format != extendedFormat:
		return record{}, fmt.Errorf("format is %d, and only %d and %d are understood", r.Format, plainFormat, extendedFormat)
	case r.Node == "" || r.key() != e.Key:
		return record{}, errors.New("no node id, or not under its own key")
	case (r.Zone != "") != (r.Imported != nil), r.Imported != nil && (r.Forgets != "" || len(r.Imported.Subscriptions) == 0):
		return record{}, errors.New("not a whole node of a zone")
	}
	return r, nil
}

// checkKey says why a node cannot be recorded under a key. Cutting or mending
// the key could give it to two nodes.
func checkKey(k Key) error {
	switch {
	case k.ID == "":
		return errors.New("the id is empty")
	case len(k.ID) > maxIDBytes || len(k.Tenant) > maxIDBytes:
		return fmt.Errorf("the id or the tenant is longer than %d bytes", maxIDBytes)
	case !utf8.ValidString(k.ID) || !utf8.ValidString(k.Tenant):
		return errors.New("the id or the tenant is not UTF-8")
	}
	return nil
}

// clip returns at most limit bytes of s, as valid UTF-8 that does not keep a
// longer s in memory.
func clip(s string, limit int) string {
	if len(s) > limit {
		s = strings.Clone(s[:limit])
	}
	return strings.ToValidUTF8(s, "")
}
