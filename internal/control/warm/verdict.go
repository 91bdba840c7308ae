package warm

import (
	"errors"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/xds"
)

// Verdict is what the operator must know of a resource that takes effect.
type Verdict struct {
	NACK    error // its lacks, or nil
	Closed  []config.Closed
	Skipped config.Findings // filters that might have denied something
}

// Judge reads the report of a resource. It returns an error if the resource must not take effect, and otherwise a verdict,
// which is nil if there is nothing to say. It suits any goroutine.
func Judge(r config.Report) (*Verdict, error) {
	if !r.Usable() {
		return nil, r.Err()
	}
	var skipped config.Findings
	for _, f := range r.Ignored() {
		if errors.Is(f.Err, config.ErrSkipped) {
			skipped = append(skipped, f)
		}
	}
	if r.Err() == nil && skipped == nil {
		return nil, nil
	}
	return &Verdict{NACK: r.Err(), Closed: r.Closed(), Skipped: skipped}, nil
}

// Lacks reports whether the resource is NACKed although it takes effect. It is false for nil.
func (v *Verdict) Lacks() bool { return v != nil && v.NACK != nil }

// nack returns the error to answer with, or nil.
func (v *Verdict) nack() error {
	if !v.Lacks() {
		return nil
	}
	return applied{v.NACK}
}

// applied is the NACK of a resource that has taken effect all the same.
type applied struct{ error }

func (a applied) Unwrap() error { return a.error }

func isApplied(err error) bool {
	_, is := errors.AsType[applied](err)
	return is
}

// Transient marks a rejection whose cause may pass, such as a port in use. The resource is then offered again, with back-off.
// It suits any goroutine.
func Transient(err error) error { return transient{err} }

type transient struct{ error }

func (t transient) Unwrap() error { return t.error }

// refusal tells the xDS client of a rejection, and what to do about it. One that may pass is offered again, even if a closed
// value stands in for it.
func refusal(name string, err error) *xds.ResourceError {
	_, mayPass := errors.AsType[transient](err)
	return &xds.ResourceError{Name: name, Err: err, Applied: isApplied(err) && !mayPass, Final: !mayPass}
}

// lateRefusal is [refusal] for [xds.Subscription.Reject], which adds the name itself.
type lateRefusal struct{ refusal *xds.ResourceError }

func (l lateRefusal) Error() string { return l.refusal.Err.Error() }
func (l lateRefusal) Unwrap() error { return l.refusal }

// defaultMaxHeld is the default of [Env.MaxHeld].
const defaultMaxHeld = 512 << 20

// room returns a lack unless the configuration that is held may grow by this many bytes.
func (e *Env) room(growth int) error {
	if growth <= 0 || e.held+growth <= e.MaxHeld {
		return nil
	}
	return Transient(config.OverLimit("the server's configuration would pass its limit of %d MiB in all", e.MaxHeld>>20))
}
