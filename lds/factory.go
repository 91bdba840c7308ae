package lds

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/guard"
)

// part is what a front and a chain have in common: factories build them, and listener versions share them.
type part struct {
	*scope
	wire     []byte
	findings findings
	needs    needs
	guards   []string // what may deny a client; a chain's are sorted, and include those of its front
}

// callFactory builds a filter of p. It returns nil for both if that is rejected.
func (b *builder) callFactory(p *part, wanted role, factory Factory, cfg *anypb.Any, r config.Report) (*FilterContext, Filter) {
	if b.stalled {
		b.unbuilt++
		return nil, nil
	}
	// The factory gets a report and lists of its own, since it may be abandoned and run on.
	m := b.manager
	fc := &FilterContext{
		Report: r.Fork(), Logger: b.log, Listener: b.name, Inbound: b.front.inbound, Outbound: b.front.outbound, BufferLimit: b.front.bufferLimit,
		Validating: m.config.Validating, owner: m, front: b.front, scope: p.scope, role: networkFilter,
	}
	filter, err := guard.Timed(func() (Filter, error) {
		if cfg := fc.Report.Unwrap(cfg); cfg != nil {
			return factory(fc, cfg)
		}
		return nil, nil
	}, func(Filter) { fc.close() })
	r.Fail("", err)
	if guard.Failed(err) {
		b.unbuilt++
	}
	if errors.Is(err, guard.ErrSlow) {
		b.stalled = true
		return nil, nil
	}
	logPanic(b.log, "a filter's factory panicked", err)
	p.onEnd(fc.close)
	p.needs.add(fc.needs)
	for _, name := range fc.guards {
		p.guards = append(p.guards, "filter "+name)
	}
	r.Merge(fc.Report)
	switch {
	case err != nil || !fc.Report.Valid():
	case fc.role != wanted:
		r.Invalid("", "%s is %s, not %s", config.TypeName(cfg), fc.role, wanted)
	case !fc.Report.Usable():
	case filter == nil:
		r.Invalid("", "the factory returned no filter")
	default:
		return fc, filter
	}
	return nil, nil
}

// lackIfUnanswered makes a lack of a build that panicked or was abandoned. What it was given may be valid, and may deny clients
// whom the version before lets in.
func lackIfUnanswered(err error) error {
	if guard.Failed(err) {
		return unanswered{err}
	}
	return err
}

type unanswered struct{ error }

func (u unanswered) Unwrap() error      { return u.error }
func (unanswered) Is(target error) bool { return target == errors.ErrUnsupported }

// close runs the filter's hooks, last first, away from the control goroutine.
func (fc *FilterContext) close() {
	run := func(context.Context) {
		for _, f := range slices.Backward(fc.closers) {
			protect(fc.Logger, "a filter panicked while closing", f)
		}
	}
	if len(fc.closers) > 0 && !managerOf(fc).env.Loop.Go(run) {
		run(context.Background())
	}
}

// protect runs an embedder's code, and logs a panic.
func protect(log *slog.Logger, message string, f func()) {
	if p := guard.Run(f); p != nil {
		p.Log(log, message)
	}
}

// logPanic does nothing unless err tells of a panic.
func logPanic(log *slog.Logger, message string, err error) {
	if p, ok := errors.AsType[*guard.PanicError](err); ok {
		p.Log(log, message)
	}
}

// role is the place in a listener for which a factory is called.
type role string

const (
	networkFilter  role = "a network filter"
	listenerFilter role = "a listener filter"
	accessLog      role = "an access log"
)

// placeholder stands for what a factory has left in its context.
func placeholder(built bool) Filter {
	if !built {
		return nil
	}
	return func(context.Context, *Conn) {}
}
