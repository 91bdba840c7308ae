package presence

import (
	"cmp"
	"slices"
	"time"
)

// Status says whether a node is connected. It says nothing of the node's
// health: a node that rejects all it is sent, or whose application is down, is
// still Online.
type Status string

// The statuses of a node.
const (
	// Online means that a stream of the node is open on a live instance.
	Online Status = "online"
	// Offline means that none is.
	Offline Status = "offline"
	// Unknown means that the store cannot be reached, that the node's instance
	// has not been seen to renew its session or has only just lost it, that the node
	// has an open stream but its parent is not online, or that its zone does not report.
	Unknown Status = "unknown"
)

// Reason says why a subscription ended.
type Reason string

// The reasons for which a subscription ends.
const (
	// Disconnected means that the node cancelled the stream, or that its
	// connection broke, failed a keepalive or reached its maximum age.
	Disconnected Reason = "disconnected"
	// Closed means that the stream was finished in order, by either side.
	Closed Reason = "closed"
	// Rejected means that a callback of the control plane returned an error.
	Rejected Reason = "rejected"
	// Shutdown means that the instance closed its Tracker.
	Shutdown Reason = "shutdown"
	// InstanceLost means that the instance died or let its lease lapse. If it
	// was only busy or cut off, it opens the subscription again.
	InstanceLost Reason = "instance_lost"
)

// Key names a node.
type Key struct {
	// Zone is the name under which the node was imported, or empty.
	Zone string `json:"zone,omitempty"`
	// Tenant and ID are what Options.Identify returned.
	Tenant string `json:"tenant,omitempty"`
	ID     string `json:"id"`
}

func (k Key) compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Zone, other.Zone), cmp.Compare(k.Tenant, other.Tenant), cmp.Compare(k.ID, other.ID))
}

// unlisted is what a caller is told of a node that has no record.
func (k Key) unlisted() Node { return Node{Zone: k.Zone, Tenant: k.Tenant, ID: k.ID, Status: Unknown} }

// Node is what is known of one xDS client. It is a copy, which the caller owns.
type Node struct {
	// ID, Tenant and Zone are the node's Key.
	ID     string `json:"id"`
	Tenant string `json:"tenant,omitempty"`
	Zone   string `json:"zone,omitempty"`
	// Kind and Parent are what Options.Describe said of the newest open
	// subscription, or of the newest one if none is open.
	Kind   string `json:"kind"`
	Parent string `json:"parent,omitempty"`
	Status Status `json:"status"`
	// Subscriptions holds the open subscriptions and the last Options.History
	// ended ones, in the order in which the store first heard of them.
	Subscriptions []Subscription `json:"subscriptions"`
}

// Key returns the node's key.
func (n Node) Key() Key { return Key{Zone: n.Zone, Tenant: n.Tenant, ID: n.ID} }

// Subscription is one xDS stream of a node, or one Import of a zone. Its times
// are for people to read: they come from the clocks of different machines, and
// decide nothing.
type Subscription struct {
	// ID is unique among all streams of all instances.
	ID string `json:"id"`
	// Instance is Options.Instance of the Tracker that held the stream.
	Instance string `json:"instance"`
	// Delta is false for a state-of-the-world stream.
	Delta   bool      `json:"delta,omitempty"`
	Started time.Time `json:"started"`
	// Ended is zero while the stream is open. For InstanceLost it is when the
	// loss was noticed, and is filled in about a second after Reason.
	Ended time.Time `json:"ended,omitzero"`
	// Reason is empty while the stream is open.
	Reason Reason `json:"reason,omitempty"`
	// Error is the callback's error if Reason is Rejected.
	Error string `json:"error,omitempty"`
	// Payload is what Options.Payload returned, or Zone.Payload.
	Payload []byte `json:"payload,omitempty"`
	// Types has an element for each resource type sent, in order of first use.
	Types []TypeState `json:"types,omitempty"`
}

func (s Subscription) clone() Subscription {
	s.Payload, s.Types = slices.Clone(s.Payload), slices.Clone(s.Types)
	return s
}

// TypeState is the progress of one resource type on one stream.
type TypeState struct {
	TypeURL string  `json:"type_url"`
	Sent    Version `json:"sent,omitzero"`
	Acked   Version `json:"acked,omitzero"`
	Nacked  Version `json:"nacked,omitzero"`
	// Error is the message that came with Nacked. A later ACK clears neither.
	Error string `json:"error,omitempty"`
	// Responses counts those sent, and ACKs and NACKs those answered each way.
	Responses uint64 `json:"responses,omitempty"`
	ACKs      uint64 `json:"acks,omitempty"`
	NACKs     uint64 `json:"nacks,omitempty"`
}

// Version is the version of a response, and when it was sent or answered. The
// zero value means never.
type Version struct {
	// Info is the response's version_info, or system_version_info for delta.
	Info string    `json:"info"`
	Time time.Time `json:"time"`
}
