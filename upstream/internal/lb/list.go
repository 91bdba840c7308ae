package lb

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/upstream/extension"
)

// ErrNoHost means that there is no host for a request. Any other error of a pick is a fault of the policy.
var ErrNoHost = errors.New("no host")

var errGoexit = errors.New("the policy's NewPicker ended its goroutine")

// List is the hosts among which the policy makes the last choice. It is never empty.
//
// The policy may be an embedder's code, so an update does not call it. The first pick makes the list's picker.
type List[H Host] struct {
	chooser   atomic.Pointer[chooser]
	cluster   *cluster[H]
	selection selection[H]
	shares    *[]float64 // by place in selection; nil unless the policy hashes
	lineage   *lineage
}

// lineage is what a list shares with those that it replaced.
type lineage struct {
	grant
	last     atomic.Pointer[chooser]    // that the policy made without a fault
	building atomic.Pointer[pickerCall] // set while it makes the next
}

// pickerCall is a call of NewPicker.
type pickerCall struct {
	began time.Time
	done  chan struct{}
}

// chooser is a picker with the hosts that it was offered.
type chooser struct {
	hosts  extension.Hosts
	picker extension.Picker
	fault  error // why there is no picker
}

// newList returns nil for no hosts. The previous list may be nil.
func newList[H Host](c *cluster[H], s selection[H], previous *List[H]) *List[H] {
	if len(s) == 0 {
		return nil
	}
	l := &List[H]{cluster: c, selection: s}
	if previous != nil {
		l.lineage = previous.lineage
	} else {
		l.lineage = new(lineage)
	}
	l.lineage.version.Store(c.version)
	return l
}

// Picker returns the policy's picker with the hosts that it was offered, for a caller that trusts it. They are nil until a Pick
// has made them.
func (l *List[H]) Picker() (extension.Picker, *extension.Hosts) {
	if c := l.chooser.Load(); c != nil {
		return c.picker, &c.hosts
	}
	return nil, nil
}

// Pick asks the policy.
func (l *List[H]) Pick(req extension.Request) (host H, err error) {
	c := l.chooser.Load()
	if c == nil {
		return l.pickFirst(req)
	}
	if c.fault != nil {
		return host, c.fault
	}
	returned := false
	defer func() {
		if !returned {
			err = fmt.Errorf("the policy's Pick: %w", guard.Recovered(recover()))
		}
	}()
	i := c.picker.Pick(req)
	returned = true
	if uint(i) >= uint(c.hosts.Len()) {
		return host, c.refusal(i)
	}
	return c.hosts.At(i).(H), nil // they came from members
}

// refusal is the error for a pick that is no host's index.
func (c *chooser) refusal(i int) error {
	if i == extension.None {
		return ErrNoHost
	}
	return fmt.Errorf("the policy picked index %d, but was offered %d hosts", i, c.hosts.Len())
}

// pickFirst makes the picker. While another pick does so, the last picker serves as far as its choices are still in the
// list, so that a large table holds up only one request.
func (l *List[H]) pickFirst(req extension.Request) (host H, err error) {
	var limit <-chan time.Time
	var own *pickerCall
	for l.chooser.Load() == nil {
		call := l.lineage.building.Load()
		if call == nil {
			own = l.tryToBuild()
			continue
		}
		if last := l.lineage.last.Load(); last != nil && call != own {
			var before List[H]
			before.chooser.Store(last)
			if host, err := before.Pick(req); err == nil && l.has(host) {
				return host, nil
			}
		}
		if limit == nil {
			limit = time.After(guard.Limit - time.Since(call.began)) // nobody waits for a call that is overdue
		}
		select {
		case <-call.done:
		case <-limit:
			return host, fmt.Errorf("the policy's NewPicker: %w", guard.ErrSlow)
		}
	}
	return l.Pick(req)
}

func (l *List[H]) has(host H) bool {
	return slices.ContainsFunc(l.selection, func(r *run[H]) bool { return slices.Contains(r.hosts, extension.Host(host)) })
}

// tryToBuild calls NewPicker, unless another call is under way. A foreign one gets a goroutine, so that the request can give up.
func (l *List[H]) tryToBuild() *pickerCall {
	call := &pickerCall{began: time.Now(), done: make(chan struct{})}
	switch {
	case !l.lineage.building.CompareAndSwap(nil, call):
		return nil
	case l.cluster.config.Foreign:
		go l.build(call)
	default:
		l.build(call)
	}
	return call
}

func (l *List[H]) build(call *pickerCall) {
	defer close(call.done)
	defer l.lineage.building.Store(nil)
	if l.chooser.Load() != nil {
		return
	}
	offer := l.offer()
	c := &chooser{hosts: offer.Hosts, fault: errGoexit}
	defer l.chooser.Store(c)
	c.picker, c.fault = guard.Call(func() (extension.Picker, error) { return l.cluster.config.Algorithm.NewPicker(offer), nil })
	if c.fault != nil {
		c.fault = fmt.Errorf("the policy's NewPicker: %w", c.fault)
		return
	}
	l.lineage.last.Store(c)
}

func (l *List[H]) offer() extension.Offer {
	o := extension.Offer{
		Hosts: l.selection.hosts(), Candidates: l.candidates, EqualWeights: l.selection.equalWeights(),
		Reserve: l.reserve, SetGauges: l.cluster.counters.setGauges,
	}
	if l.shares != nil {
		o.EqualWeights = slices.Min(*l.shares) == slices.Max(*l.shares)
	}
	if last := l.lineage.last.Load(); last != nil {
		o.Previous = last.picker
	}
	return o
}

// candidates is [extension.Offer.Candidates].
func (l *List[H]) candidates(yield func(int, extension.Candidate) bool) {
	i := 0
	for m := range l.selection.all() {
		c := extension.Candidate{Host: m.Host, Endpoint: m.Endpoint, Weight: float64(m.Endpoint.Weight)}
		if l.shares != nil {
			c.Weight = (*l.shares)[i]
		}
		if m.Health == Healthy && m.Since != nil {
			c.Since = *m.Since
		}
		if !yield(i, c) {
			return
		}
		i++
	}
}

// level counts the hosts. A nil list has none.
func (l *List[H]) level() Level {
	if l == nil {
		return Level{}
	}
	return l.selection.level()
}
