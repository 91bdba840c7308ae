package xds

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"
)

// ErrTooLarge matches the error for a response, or a file, of the watch's own type that is too large to read. Any resource of
// the type may have changed in it. The next response that can be read delivers all that the watch holds again, as changed.
var ErrTooLarge = errors.New("the latest response is too large to read")

// A response that gRPC refuses for its size does not tell its type. So after one, each type is asked for on a stream of its
// own: a probe. That finds the types at fault by proof, and brings the others their updates.
const (
	// probePatience is how long a probe waits for a response. It grows with each failure, up to maxProbePatience.
	probePatience    = 5 * time.Second
	maxProbePatience = 30 * time.Second
	// probeLinger is how long it goes on after the first, for the answer and for further responses.
	probeLinger = time.Second
)

// probe limits a stream to one type. The zero value does not.
type probe struct {
	kind     *kind
	patience time.Duration
}

// oversize is the error with which a response past a limit ends its stream.
type oversize struct{ error }

func (o oversize) Unwrap() error { return o.error }

// unblamed is an oversize error whose type is still to be found.
type unblamed struct{ error }

func (u unblamed) Unwrap() error { return u.error }

func isOversize(err error) bool {
	_, is := errors.AsType[oversize](err)
	return is
}

// blame follows an oversize response on the current stream. It reports false if that may have been of several types.
func (c *Client) blame(cause error) bool {
	asked := slices.DeleteFunc(slices.Clone(c.kinds), func(k *kind) bool { return !k.started })
	if len(asked) == 1 {
		asked[0].missResponse(fmt.Errorf("%w: %w", ErrStream, cause))
	}
	return len(asked) <= 1
}

// probeEach runs a probe for each type that is wanted, until one fails for another reason than size.
func (c *Client) probeEach(failover bool, retries int) {
	c.mu.Lock()
	kinds := slices.DeleteFunc(slices.Clone(c.kinds), func(k *kind) bool { return !k.wanted() })
	c.mu.Unlock()
	patience := min(probePatience*time.Duration(1+retries), maxProbePatience)
	for _, k := range kinds {
		if _, err := c.serve(failover, probe{k, patience}); !errors.Is(err, errResync) && !isOversize(err) {
			return
		}
	}
}

// insist makes the server answer k's next first request, even if it has nothing but what is held.
func (k *kind) insist() {
	k.inexact = true
	var smallest *body
	for _, e := range k.entries {
		if e.settled() && (smallest == nil || e.latest.wire.Len() < smallest.wire.Len()) {
			smallest = e.latest
		}
	}
	if smallest != nil && k.c.opts.Delta {
		smallest.foreign = true
	}
}

// missResponse records that the latest response of k's type was too large.
func (k *kind) missResponse(cause error) {
	if k.tooLarge != nil {
		return
	}
	k.tooLarge = fmt.Errorf("%w: %w", ErrTooLarge, cause)
	k.c.later(slog.LevelWarn, "an xDS response is too large to read", "type", k.typ.URL, "error", cause)
	if ca := k.c.cache; ca != nil && k.typ.Guards {
		delete(ca.stored, k.typ.URL)
		ca.change()
		ca.hurry()
	}
	for _, w := range k.watches {
		w.reportTooLarge()
	}
}

// reportTooLarge has w told, after all that is queued for it, if its type's latest response was too large.
func (w *watch) reportTooLarge() {
	if err := w.k.tooLarge; err != nil && !w.ended && !slices.ContainsFunc(w.tail().errs, isTooLarge) {
		w.report(err)
	}
}

func isTooLarge(err error) bool { return errors.Is(err, ErrTooLarge) }

// catchUp follows a response that could be read, which has that serial, or 0 if it only says that nothing has changed.
func (k *kind) catchUp(serial uint64) {
	if k.tooLarge == nil {
		return
	}
	k.tooLarge = nil
	k.c.cache.change()
	for _, w := range k.watches {
		for _, b := range w.queue { // or it might follow this update
			b.errs = slices.DeleteFunc(b.errs, isTooLarge)
		}
		if w.listening() && (w.wildcard || len(w.globs) > 0) {
			w.tail().update = true
		}
		w.eachUse(func(u *use) {
			u.resend = true
			if e := u.e; e.err == nil && (e.gone && u.retryDue || e.latest != nil && !e.latest.wire.IsZero()) {
				u.push(e.latest, serial)
			}
		})
	}
}
