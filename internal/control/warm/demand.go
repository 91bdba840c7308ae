package warm

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/reflect/protoreflect"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/proto/xdstp"
	"github.com/hearth/hearth/xds"
)

// Clients choose the names that are asked for on demand, so those are limited, for each kind of resource.
const (
	// MaxUnmet is the most names that are awaited or have come to nothing.
	MaxUnmet = 1024
	// MaxDemands is the most names in all.
	MaxDemands = 16384
	// MaxDemandSize is the longest name, in bytes.
	MaxDemandSize = 1024
	// UnmetLife is how long a name that has come to nothing stays subscribed to. Meanwhile its requests fail at once.
	UnmetLife = 10 * time.Second
	// DemandIdle is how long any other name stays without a request.
	DemandIdle = time.Hour
	// DemandTimeout is how long a name is waited for, unless the configuration says otherwise.
	DemandTimeout = 5 * time.Second

	demandSweep = 5 * time.Second
)

var (
	errTooManyDemands = errors.New("too many names are asked for on demand")
	errBadDemand      = errors.New("that cannot be the name of a resource")
)

// Demands holds the names of one kind that requests have made the server ask for. While a name is awaited it has an entry in
// the state machine, which holds up nothing. Ask and Touch suit any goroutine; the rest is for the loop.
type Demands struct {
	env           *Env
	kind, service string
	message       protoreflect.MessageDescriptor
	// deliver gets the updates of a source, off the loop. Expire follows the end of a subscription.
	deliver  func(*wildcard, packedUpdate) error
	expire   func(name string)
	tooLarge func(*wildcard, error) // may be nil

	mu    sync.RWMutex
	names sync.Map // of *demand; changed under the lock, and read without, since the data path takes none that clusters share
	count int      // of names
	unmet map[*demand]struct{}

	streams map[string]*demandStream // by the source's key
	sweeper *loop.Timer
	totals  Counters
	closed  bool
}

// demand is one name.
type demand struct {
	name    string
	settled chan struct{} // closed at the first outcome
	used    atomic.Bool   // since the last sweep
	err     error         // the latest outcome; guarded by the lock

	// These belong to the loop.
	stream    *demandStream // nil until it is subscribed to
	candidate *Candidate    // nil after the first outcome
	since     time.Time     // of the last use that a sweep has seen, or of its failure
}

// demandStream is the subscription to one source.
type demandStream struct {
	wildcard
	key   string
	names map[string]struct{}
}

// NewAliases returns demands whose resources reach their users in another way, as virtual hosts do through their wildcard. So a
// name is met as soon as it is answered. It suits any goroutine.
func NewAliases(env *Env, kind, service string, message protoreflect.MessageDescriptor) *Demands {
	d := newDemands(env, kind, service, message)
	d.expire = func(string) {}
	d.deliver = func(_ *wildcard, u packedUpdate) error {
		env.Loop.Do(func() {
			for _, r := range u.Changed {
				d.answer(r.Name, nil)
			}
			for _, name := range u.Removed {
				d.answer(name, ErrRemoved)
			}
		})
		return nil
	}
	return d
}

func newDemands(env *Env, kind, service string, message protoreflect.MessageDescriptor) *Demands {
	return &Demands{
		env: env, kind: kind, service: service, message: message,
		unmet: map[*demand]struct{}{}, streams: map[string]*demandStream{},
	}
}

// Touch keeps a name from expiring, if it has been asked for. It allocates nothing and takes no lock.
func (d *Demands) Touch(name string) {
	if n := d.get(name); n != nil && !n.used.Load() {
		n.used.Store(true)
	}
}

// Ask subscribes to a name, unless that has been done, and waits until the resource is in service. It returns an error if the
// control plane does not have it, it is rejected, its timeout passes, a limit is reached or ctx ends.
func (d *Demands) Ask(ctx context.Context, from source.Ref, name string, timeout time.Duration) error {
	n, err := d.find(from, name, timeout)
	if err == nil {
		err = d.outcome(ctx, n)
	}
	if err != nil {
		return fmt.Errorf("%s for %.200q: %w", d.service, name, err)
	}
	return nil
}

func (d *Demands) outcome(ctx context.Context, n *demand) error {
	select {
	case <-n.settled:
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-d.env.Loop.Done():
		return ErrClosed
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return n.err
}

func (d *Demands) find(from source.Ref, name string, timeout time.Duration) (*demand, error) {
	if name == "" || name == "*" || len(name) > MaxDemandSize || !utf8.ValidString(name) || xdstp.IsGlob(name) {
		return nil, errBadDemand
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	n := d.get(name)
	if n == nil {
		if d.count >= MaxDemands || len(d.unmet) >= MaxUnmet {
			return nil, errTooManyDemands
		}
		n = &demand{name: strings.Clone(name), settled: make(chan struct{})}
		d.names.Store(n.name, n)
		d.count, d.unmet[n] = d.count+1, struct{}{}
		d.env.Loop.Post(func() { d.begin(n, from, timeout) })
	}
	n.used.Store(true)
	return n, nil
}

func (d *Demands) begin(n *demand, from source.Ref, timeout time.Duration) {
	if d.closed {
		d.settle(n, ErrClosed)
		return
	}
	if d.sweeper == nil {
		d.sweeper = d.env.Loop.AfterFunc(demandSweep, d.sweep)
	}
	s, err := d.stream(from)
	if err != nil {
		d.settle(n, err)
		return
	}
	n.stream, s.names[n.name] = s, struct{}{}
	s.sub.Subscribe(n.name)
	if n.isSettled() { // it has come in another way meanwhile
		return
	}
	n.candidate = &Candidate{env: d.env}
	n.candidate.needs = []need{&task{
		c: n.candidate, what: initmgr.Wait{Kind: d.service}, timeout: timeout, start: func(func(error)) {},
		lastFault: func() error { return s.lastErr },
		onExpiry: func() {
			s.counters.Timeout++
			d.settle(n, errors.Join(fmt.Errorf("%w after %v", initmgr.ErrTimeout, timeout), s.lastErr))
		},
	}}
	d.env.addAside(initmgr.Key{Kind: "requested " + d.kind, Name: n.name}, n.candidate)
}

func (d *Demands) stream(from source.Ref) (*demandStream, error) {
	if s := d.streams[from.Key()]; s != nil {
		return s, nil
	}
	s := &demandStream{wildcard: wildcard{demanded: true, fetched: func(error) {}}, key: from.Key(), names: map[string]struct{}{}}
	if d.tooLarge != nil {
		s.onTooLarge = func(lack error) { d.tooLarge(&s.wildcard, lack) }
	}
	err := open(&s.watch, xds.WatchPacked, d.env, from, d.message, xds.WatchOptions[[]byte]{}, func(u packedUpdate) error { return d.deliver(&s.wildcard, u) },
		func(name string, err error, _ bool) {
			if name == "" {
				s.counters.Failure++
				return
			}
			s.counters.Rejected++
			d.fail(name, err)
		})
	if err != nil {
		return nil, err
	}
	d.streams[s.key] = s
	return s, nil
}

func (d *Demands) get(name string) *demand {
	found, _ := d.names.Load(name)
	n, _ := found.(*demand)
	return n
}

// answer records that a name is in service, or why it is not. It does nothing for one that was not asked for.
func (d *Demands) answer(name string, err error) {
	if n := d.get(name); n != nil {
		d.settle(n, err)
	}
}

// fail is answer for an error that leaves in service whatever is.
func (d *Demands) fail(name string, err error) {
	if n := d.get(name); n != nil && !n.isSettled() {
		d.settle(n, err)
	}
}

func (n *demand) isSettled() bool {
	select {
	case <-n.settled:
		return true
	default:
		return false
	}
}

func (d *Demands) settle(n *demand, err error) {
	d.mu.Lock()
	n.err = err
	if err == nil {
		delete(d.unmet, n)
	} else {
		d.unmet[n] = struct{}{}
	}
	d.mu.Unlock()
	n.since = time.Now()
	if !n.isSettled() {
		close(n.settled)
	}
	if n.candidate != nil {
		d.env.withdraw(n.candidate)
		n.candidate = nil
	}
	if err != nil {
		d.env.Log.Debug("a resource that was asked for on demand is not to be had", "kind", d.kind, "name", n.name, "error", err)
	}
}

// sweep ends the subscriptions that have expired.
func (d *Demands) sweep() {
	now := time.Now()
	var expired []*demand
	d.mu.Lock()
	for _, found := range d.names.Range {
		n := found.(*demand)
		if n.err == nil && n.used.Swap(false) {
			n.since = now
		}
		if age := now.Sub(n.since); n.isSettled() && (age >= DemandIdle || n.err != nil && age >= UnmetLife) {
			expired = append(expired, n)
			d.names.Delete(n.name)
			d.count--
			delete(d.unmet, n)
		}
	}
	idle := d.count == 0
	d.mu.Unlock()
	for _, n := range expired {
		d.drop(n)
	}
	d.sweeper = nil
	if !idle {
		d.sweeper = d.env.Loop.AfterFunc(demandSweep, d.sweep)
	}
}

func (d *Demands) drop(n *demand) {
	s := n.stream
	if s == nil {
		return
	}
	s.sub.Unsubscribe(n.name)
	delete(s.names, n.name)
	d.expire(n.name)
	if len(s.names) == 0 {
		d.end(s)
	}
}

func (d *Demands) end(s *demandStream) {
	s.frozen = true
	s.close()
	d.totals.add(s.counters)
	delete(d.streams, s.key)
}

// Counters sums the statistics of the subscriptions, past and present.
func (d *Demands) Counters() Counters {
	sum := d.totals
	for _, s := range d.streams {
		sum.add(s.counters)
	}
	return sum
}

// Close ends every subscription and every wait.
func (d *Demands) Close() {
	d.closed = true
	d.sweeper.Stop()
	for _, s := range d.streams {
		for name := range s.names {
			d.fail(name, ErrClosed)
		}
		d.end(s)
	}
}
