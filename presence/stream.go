package presence

import (
	"cmp"
	"slices"
	"time"
)

// maxUnanswered is how many responses of a stream can await their answer.
const maxUnanswered = 2 * maxTypes

// stream is a tracked stream of this instance, or a node that one imports. The
// ledger's lock guards it.
type stream struct {
	rec        record
	unanswered []response // oldest first
	// offered says that the store may hold the stream as open under the
	// current session, so that its end must be written whatever it costs.
	offered bool

	// Of a link:
	nodes    map[Key]*stream // that it has imported
	caughtUp bool            // it becomes current once its nodes are written
	// Of an imported node:
	removed bool
}

type response struct {
	typ            int // index into the subscription's Types
	nonce, version string
}

// answer is what a request says about an earlier response.
type answer struct {
	typeURL, nonce string
	version        string // SotW only: the version that the node runs
	nack           bool
	message        string
}

func (s *stream) typeIndex(typeURL string) int {
	typeURL = clip(typeURL, maxNameBytes)
	return slices.IndexFunc(s.rec.Subscription.Types, func(t TypeState) bool { return t.TypeURL == typeURL })
}

// sent notes a response, and reports whether the record changed.
func (s *stream) sent(typeURL, nonce, version string) bool {
	sub := &s.rec.Subscription
	i := s.typeIndex(typeURL)
	if i < 0 {
		i = len(sub.Types)
		if i == maxTypes {
			return false
		}
		sub.Types = append(sub.Types, TypeState{TypeURL: clip(typeURL, maxNameBytes)})
	}
	version = clip(version, maxNameBytes)
	sub.Types[i].Sent = Version{Info: version, Time: now()}
	sub.Types[i].Responses++
	if len(s.unanswered) == maxUnanswered {
		s.unanswered = slices.Delete(s.unanswered, 0, 1)
	}
	s.unanswered = append(s.unanswered, response{typ: i, nonce: nonce, version: version})
	return true
}

// answered notes a request, and reports whether the record changed. Only the
// first answer to a response counts: a node repeats the last nonce whenever it
// changes its subscription, and after a NACK that would pass for an ACK.
func (s *stream) answered(a answer) bool {
	typ := s.typeIndex(a.typeURL)
	i := slices.IndexFunc(s.unanswered, func(r response) bool { return r.typ == typ && r.nonce == a.nonce })
	if i < 0 {
		return false
	}
	state, version := &s.rec.Subscription.Types[typ], Version{Info: s.unanswered[i].version, Time: now()}
	switch {
	case a.nack:
		state.Nacked, state.Error = version, clip(a.message, maxErrorBytes)
		state.NACKs++
	case s.rec.Subscription.Delta || clip(a.version, maxNameBytes) == version.Info:
		state.Acked = version
		state.ACKs++
	default:
		return false // it has seen the response, and does not run it yet
	}
	s.unanswered = slices.Delete(s.unanswered, i, i+1)
	return true
}

// snapshot returns a record that later changes to the stream do not reach.
func (s *stream) snapshot() record {
	r := s.rec
	r.Subscription.Types = slices.Clone(r.Subscription.Types)
	return r
}

// writeOrder sorts what is due. A link comes before its nodes by its Seq, but
// one that is current vouches for them, and so comes last.
func writeOrder(a, b *stream) int {
	last := func(s *stream) int {
		if s.rec.Link == linkCurrent && !s.rec.ended() {
			return 1
		}
		return 0
	}
	return cmp.Or(cmp.Compare(last(a), last(b)), cmp.Compare(a.rec.Seq, b.rec.Seq))
}

// now is the time as records hold it.
func now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }
