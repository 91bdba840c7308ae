package warm

import (
	"errors"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/xds"
)

var errIncomplete = errors.New("the xDS cache lacks some, and the control plane does not answer")

// wildcard is a subscription that fills a Set: to all of a type, to an xdstp collection, or to the names asked for on demand.
type wildcard struct {
	watch
	counters Counters
	fetched  func(error) // ends the wait for the first response
	applying bool        // an update awaits its answer, so rejections go into that
	rejected []error
	frozen   bool
	demanded bool
}

func (w *wildcard) reject(name string, err error) {
	if w.applying {
		w.rejected = append(w.rejected, refusal(name, err))
	} else if w.sub != nil {
		w.counters.Rejected++
		w.sub.Reject(name, lateRefusal{refusal(name, err)})
	}
}

// Subscribe follows every resource of the source, from the set's fetch phase on.
func (s *Set[V]) Subscribe(ref source.Ref) {
	w := new(wildcard)
	s.stream, w.onTooLarge = w, func(lack error) { s.tooLarge(w, lack) }
	onError := func(name string, err error, final bool) {
		if name != "" {
			w.counters.Rejected++
		} else {
			w.counters.Failure++
		}
		if final {
			w.fetched(err)
		}
	}
	c := &Candidate{env: s.env}
	c.needs = []need{&task{
		c: c, what: firstResponse, timeout: ref.Timeout,
		start: func(report func(error)) {
			w.fetched = report
			if w.frozen {
				return
			}
			opts := xds.WatchOptions[[]byte]{Wildcard: true}
			if glob := ref.Collection(); glob != "" {
				opts = xds.WatchOptions[[]byte]{Names: []string{glob}}
			}
			onUpdate := func(u packedUpdate) error { return s.update(w, u) }
			if err := open(&w.watch, xds.WatchPacked, s.env, ref, s.opts.Message, opts, onUpdate, onError); err != nil {
				report(err)
			}
		},
		onExpiry:  func() { w.counters.Timeout++ },
		lastFault: func() error { return w.lastErr },
	}}
	s.env.add(initmgr.Key{Kind: s.opts.Service}, s.opts.Fetch, c)
}

// Counters returns the statistics of the subscription, and whether there is one.
func (s *Set[V]) Counters() (Counters, bool) {
	if s.stream == nil {
		return Counters{}, false
	}
	return s.stream.counters, true
}

// Freeze ends the subscription and keeps all that the set holds.
func (s *Set[V]) Freeze() {
	if s.stream != nil {
		s.stream.frozen = true
		s.stream.close()
	}
	if s.demands != nil {
		s.demands.Close()
	}
}
