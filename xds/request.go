package xds

import (
	"math"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// request is a discovery request of either variant.
type request struct {
	typeURL string
	answer  *answer // or nil

	version, nonce string            // SotW
	names, dropped []string          // all names in SotW; the changes in delta
	held           map[string]string // delta
}

func (r *request) message(delta bool, node *corev3.Node) proto.Message {
	var rejection *status.Status
	if r.answer != nil {
		r.nonce = r.answer.nonce
		if r.answer.fault != "" {
			rejection = status.New(codes.Internal, r.answer.fault)
		}
	}
	if delta {
		return &discoveryv3.DeltaDiscoveryRequest{
			Node: node, TypeUrl: r.typeURL, ResponseNonce: r.nonce, ErrorDetail: rejection.Proto(),
			ResourceNamesSubscribe: r.names, ResourceNamesUnsubscribe: r.dropped, InitialResourceVersions: r.held,
		}
	}
	return &discoveryv3.DiscoveryRequest{
		Node: node, TypeUrl: r.typeURL, ResponseNonce: r.nonce, ErrorDetail: rejection.Proto(),
		VersionInfo: r.version, ResourceNames: r.names,
	}
}

// notYet says whether t is after now, and if so brings wake forward to t.
func notYet(t, now time.Time, wake *time.Time) bool {
	if !t.After(now) {
		return false
	}
	if wake.IsZero() || t.Before(*wake) {
		*wake = t
	}
	return true
}

// nextRequest returns the request to send now. If there is none, wake is when to ask again, or zero. Requests are made
// from the current state when the stream can take one, so a blocked stream queues nothing but answers.
func (c *Client) nextRequest(now time.Time) (r *request, wake time.Time) {
	if notYet(c.limit.next(now), now, &wake) {
		if !c.limit.waiting && c.pending() > 0 {
			c.limit.waiting = true
			c.status.RateLimited++
		}
		return nil, wake
	}
	for _, k := range c.kinds {
		if a := k.nextAnswer(now, &wake); a != nil {
			return k.answerRequest(a, now), wake
		}
	}
	for _, k := range c.kinds {
		switch only := c.stream.probe.kind; {
		case only != nil && only != k:
		case k.resends.overdue(now, &wake), k.needsRelisting(now, &wake):
			k.resync()
			return nil, wake
		case !k.started:
			r = k.firstRequest()
		case !k.changed():
		case c.opts.Delta:
			r = k.deltaChange(now, &wake)
		default:
			r = k.sotwChange(now, &wake)
		}
		if r != nil {
			break
		}
	}
	return r, wake
}

func (k *kind) changed() bool { return len(k.touched) > 0 || k.again || k.wildcard && k.wildcards == 0 }

// pending counts the requests that wait only for the stream or the rate limit.
func (c *Client) pending() (n int) {
	for _, k := range c.kinds {
		for i := 0; k.ready(i); i++ {
			n++
		}
		if k.changed() || !k.started && k.wanted() {
			n++
		}
	}
	return n
}

// firstRequest subscribes on a new stream. With nothing wanted there is none, since no names would mean everything.
func (k *kind) firstRequest() *request {
	if !k.wanted() {
		return nil
	}
	k.started, k.wildcard = true, k.wildcards > 0
	if k.c.opts.Delta {
		return k.firstDeltaRequest()
	}
	k.names = make([]string, 0, k.named)
	for _, e := range k.entries {
		e.told = e.named > 0
		if e.told {
			k.names = append(k.names, e.name)
		}
		k.inexact = k.inexact || !e.settled() || e.latest.wire.IsZero()
	}
	slices.Sort(k.names)
	if k.inexact {
		k.accepted = ""
	}
	return k.sotwRequest(nil)
}

func (k *kind) answerRequest(a *answer, now time.Time) *request {
	k.nacked = a.fault != ""
	if k.c.opts.Delta {
		return &request{typeURL: k.typ.URL, answer: a} // changes of names go apart: Istio drops those in a NACK or a late ACK
	}
	k.updateNames(now)
	if a.fault != "" {
		k.again, k.inexact = k.unconfirmed, true
		return k.sotwRequest(a)
	}
	k.again, k.unconfirmed = false, k.unconfirmed && a.nonce != k.nonce
	if !a.heartbeat {
		k.accepted, k.inexact = a.version, false
	}
	return k.sotwRequest(a)
}

// sotwRequest spells a wildcard as no names, which every server understands. It then covers the named resources too.
func (k *kind) sotwRequest(a *answer) *request {
	r := &request{typeURL: k.typ.URL, answer: a, version: k.accepted, nonce: k.nonce}
	if !k.wildcard {
		r.names = k.names
	}
	return r
}

// updateNames brings the SotW list up to date, and reports whether requests now differ.
func (k *kind) updateNames(now time.Time) bool {
	add, drop := k.reconcile(now, math.MaxInt)
	if len(drop) > 0 {
		k.names = slices.DeleteFunc(slices.Clone(k.names), func(name string) bool {
			e := k.entries[name]
			return e == nil || !e.told
		})
	}
	k.names = append(k.names, add...)
	changed := len(add)+len(drop) > 0
	if k.wildcard {
		k.wildcard = k.wildcards > 0
		changed = !k.wildcard && len(k.names) > 0
	}
	k.unconfirmed = k.unconfirmed || changed
	return changed
}

// sotwChange lets new names ride on an answer that is due. Sent before it, they would carry the old version, and bring
// the response a second time.
func (k *kind) sotwChange(now time.Time, wake *time.Time) *request {
	if len(k.answers) > 0 && notYet(k.answers[0].at.Add(maxHoldBack), now, wake) {
		return nil
	}
	changed := k.updateNames(now)
	if !changed && !k.again {
		return nil
	}
	k.again = false
	return k.sotwRequest(nil)
}

func (k *kind) deltaChange(now time.Time, wake *time.Time) *request {
	// A response that crossed the unsubscription must not pass for the answer: the server no longer counts it as held.
	if crossed := k.resends.droppedAt.Add(crossingTime); crossed.After(now) && slices.ContainsFunc(k.touched, k.resends.returning) {
		notYet(crossed, now, wake)
		return nil
	}
	add, drop := k.reconcile(now, k.room())
	if k.wildcard && k.wildcards == 0 {
		k.wildcard, k.resends.droppedAt, drop = false, now, append(drop, "*")
	}
	if len(add)+len(drop) == 0 {
		return nil
	}
	return &request{typeURL: k.typ.URL, names: add, dropped: drop}
}
