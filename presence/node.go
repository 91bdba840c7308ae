package presence

import "time"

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
	// Unknown means that the store cannot be reached, or that the node has an
	// open stream but its parent is not online.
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

// Node is what is known of one xDS client. It is a copy, which the caller owns.
type Node struct {
	ID string `json:"id"`
	// Kind and Parent are what Options.Describe said of the newest open
	// subscription, or of the newest one if none is open.
	Kind   string `json:"kind"`
	Parent string `json:"parent,omitempty"`
	Status Status `json:"status"`
	// Subscriptions holds the open subscriptions and the last Options.History
	// ended ones, in the order in which the store first heard of them.
	Subscriptions []Subscription `json:"subscriptions"`
}

// Subscription is one xDS stream of a node. Its times are for people to read:
// they come from the clocks of different machines, and decide nothing.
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
	// Types has an element for each resource type sent, in order of first use.
	Types []TypeState `json:"types,omitempty"`
}

// TypeState is the progress of one resource type on one stream.
type TypeState struct {
	TypeURL string  `json:"type_url"`
	Sent    Version `json:"sent,omitzero"`
	Acked   Version `json:"acked,omitzero"`
	Nacked  Version `json:"nacked,omitzero"`
	// Error is the message that came with Nacked. A later ACK clears neither.
	Error string `json:"error,omitempty"`
}

// Version is the version of a response, and when it was sent or answered. The
// zero value means never.
type Version struct {
	// Info is the response's version_info, or system_version_info for delta.
	Info string    `json:"info"`
	Time time.Time `json:"time"`
}
