package xds

import (
	"slices"
	"time"
)

const (
	maxDoubts = 1 << 14
	// crossingTime is how long a response may take to cross an unsubscription.
	crossingTime = 250 * time.Millisecond
	// resendTime is how long a server gets to send again what the client has thrown away.
	resendTime = 2 * time.Second
)

// doubts tracks the names on which client and server may disagree. A server can miss an unsubscription (its nonce was
// stale), or send what nobody asked for. Either way it thinks that the client holds the resource, and stays silent when
// the name is subscribed to. Nothing in the protocol makes every server resend, other than a new stream.
type doubts struct {
	names     map[string]bool // dropped on this stream; true if a resource was thrown away
	all       bool            // names has overflowed
	droppedAt time.Time       // of the last unsubscription
	awaited   []*entry        // subscribed again, though thrown away
	deadline  time.Time       // for those
}

func (d *doubts) note(name string, thrownAway bool) {
	if d.all {
		return
	}
	if len(d.names) >= maxDoubts {
		d.names, d.all = nil, true
		return
	}
	if d.names == nil {
		d.names = map[string]bool{}
	}
	d.names[name] = d.names[name] || thrownAway
}

// returning says whether e is wanted again after an unsubscription, and the server has yet to be told.
func (d *doubts) returning(e *entry) bool {
	if e.told || e.named == 0 || e.latest != nil {
		return false
	}
	_, dropped := d.names[e.name]
	return dropped || d.all
}

// watch starts the wait for e, and reports true, if its resource was thrown away.
func (d *doubts) watch(e *entry, now time.Time) bool {
	if !d.all && !d.names[e.name] {
		return false
	}
	if len(d.awaited) == 0 {
		d.deadline = now.Add(resendTime)
	}
	d.awaited = append(d.awaited, e)
	return true
}

// confirmed says whether the server has failed to resend something in time.
func (d *doubts) confirmed(now time.Time, wake *time.Time) bool {
	if len(d.awaited) == 0 || notYet(d.deadline, now, wake) {
		return false
	}
	missing := slices.ContainsFunc(d.awaited, func(e *entry) bool { return e.named > 0 && e.latest == nil && !e.gone })
	d.awaited = nil
	return missing
}
