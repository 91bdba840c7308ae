package httpio

import "time"

// HeadTimeouts limit the wait for a request's head that has begun to arrive.
type HeadTimeouts struct {
	Whole Timeout // from its first byte
	Idle  Timeout // from its latest
}

// Timeout is a limit, 0 for none, and what a request gets that exceeds it.
type Timeout struct {
	After   time.Duration
	Refusal *Refusal
}

// Next returns the deadline for the next bytes of a head, which is zero if there is none, and the refusal if they miss it.
func (t *HeadTimeouts) Next(began time.Time) (deadline time.Time, late *Refusal) {
	if t.Idle.After > 0 {
		deadline, late = time.Now().Add(t.Idle.After), t.Idle.Refusal
	}
	if whole := began.Add(t.Whole.After); t.Whole.After > 0 && (deadline.IsZero() || !whole.After(deadline)) {
		deadline, late = whole, t.Whole.Refusal
	}
	return deadline, late
}
