package xds

import (
	"slices"
	"time"
)

const (
	maxDropped = 1 << 14
	// crossingTime is how long a response may take to cross an unsubscription.
	crossingTime = 250 * time.Millisecond
	// resendTime is how long a server gets to send again what the client has thrown away.
	resendTime = 2 * time.Second
)

// resends tracks the names on which client and server may disagree. A server can miss an unsubscription (its nonce was
// stale), or send what nobody asked for. Either way it thinks that the client holds the resource, and stays silent when
// the name is subscribed to. Nothing in the protocol makes every server resend, other than a new stream.
type resends struct {
	names     map[string]bool // dropped on this stream; true if a resource was thrown away
	all       bool            // names has overflowed
	droppedAt time.Time       // of the last unsubscription
	awaited   []*entry        // subscribed again, though thrown away
	deadline  time.Time       // for those
}

func (r *resends) note(name string, thrownAway bool) {
	if r.all {
		return
	}
	if len(r.names) >= maxDropped {
		r.names, r.all = nil, true
		return
	}
	if r.names == nil {
		r.names = map[string]bool{}
	}
	r.names[name] = r.names[name] || thrownAway
}

// returning says whether e is wanted again after an unsubscription, and the server has yet to be told.
func (r *resends) returning(e *entry) bool {
	if e.told || e.named == 0 || e.latest != nil {
		return false
	}
	_, dropped := r.names[e.name]
	return dropped || r.all
}

func (r *resends) thrownAway(e *entry) bool { return r.all || r.names[e.name] }

// await starts the wait for the server to send e again.
func (r *resends) await(e *entry, now time.Time) {
	if len(r.awaited) == 0 {
		r.deadline = now.Add(resendTime)
	}
	r.awaited = append(r.awaited, e)
}

// overdue says whether the server has failed to resend something in time.
func (r *resends) overdue(now time.Time, wake *time.Time) bool {
	if len(r.awaited) == 0 || notYet(r.deadline, now, wake) {
		return false
	}
	missing := slices.ContainsFunc(r.awaited, func(e *entry) bool { return e.named > 0 && e.latest == nil && !e.gone })
	r.awaited = nil
	return missing
}
