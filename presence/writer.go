package presence

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	writeBatch   = 500                   // records in one Store.Write
	writePause   = 20 * time.Millisecond // lets a burst of connections gather into batches
	writeTimeout = 5 * time.Second
	renewTimeout = time.Second // short, so that a lease outlasts several attempts
	// lazyInterval paces the writes that change no status: versions and chores.
	lazyInterval = time.Second
)

// write keeps a session and stores the ledger's changes under it. It returns
// when the Tracker closes: nil if the store then has everything.
func (t *Tracker) write(ctx context.Context) error {
	for {
		session, err := t.join(ctx)
		if err != nil {
			if t.ledger.empty() {
				return nil
			}
			return err
		}
		unwritten, err := t.serve(ctx, session)
		if !errors.Is(err, ErrSessionLost) {
			return err
		}
		t.opts.Logger.Warn("presence: session lost; registering this instance's streams again")
		t.view.setWriteErr(err)
		t.ledger.sessionLost(unwritten)
		sleep(ctx, writePause)
	}
}

// join gets a session. If the Tracker closes with nothing to store, it does not
// wait for one.
func (t *Tracker) join(ctx context.Context) (session Session, err error) {
	var waiting sync.WaitGroup
	defer waiting.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	waiting.Go(func() {
		select {
		case <-t.closing:
			if t.ledger.empty() {
				cancel()
			}
		case <-ctx.Done():
		}
	})
	err = t.persist(ctx, func(ctx context.Context) (err error) {
		session, err = t.store.Join(ctx)
		return err
	})
	return session, err
}

// serve writes until the session is lost or the Tracker closes. It returns the
// streams of the write that failed.
func (t *Tracker) serve(ctx context.Context, session Session) ([]*stream, error) {
	var renewing sync.WaitGroup
	defer renewing.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if session.RenewEvery > 0 {
		renewing.Go(func() { cancel(t.renew(ctx, session)) })
	}

	interval := max(min(lazyInterval, t.opts.Retention/ageingSteps), writePause)
	tick := time.NewTicker(interval)
	defer tick.Stop()
	hurried := false
	for {
		var ticked, closing bool
		var forget *forgetRequest
		select {
		case <-t.ledger.wake:
			sleep(ctx, writePause)
		case <-tick.C:
			ticked = true
		case <-t.view.sessionEnded:
			ticked = true // it may be this one, and the chores find that out
		case request := <-t.forgets:
			forget = &request
		case <-t.closing:
			closing = true
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		unwritten, err := t.flush(ctx, session.ID, ticked)
		if forget != nil {
			failure := err
			if failure == nil {
				failure = t.writeAll(ctx, session.ID, forget.writes)
			}
			forget.done <- failure
		}
		if errors.Is(err, ErrSessionLost) {
			return unwritten, err
		}
		if closing || err != nil { // flush gives up only when the Tracker closes
			// A session that needs no renewal would otherwise never end.
			return nil, cmp.Or(err, t.store.Leave(ctx, session.ID))
		}
		if ticked {
			// Chores that fail are found again at the next tick. That comes soon, since they may be asking
			// whether this session has ended, and other instances doubt its end only for the grace.
			switch err := t.doChores(ctx, session.ID); {
			case errors.Is(err, ErrSessionLost):
				return nil, err
			case err != nil:
				hurried = true
				tick.Reset(min(interval, retryPause))
			case hurried:
				hurried = false
				tick.Reset(interval)
			}
		}
	}
}

// flush stores the streams that are due. It stays with one batch for as long as
// the store fails, so an outage adds no streams whose end must be remembered.
func (t *Tracker) flush(ctx context.Context, session string, all bool) ([]*stream, error) {
	due, dropped := t.ledger.due(all)
	if dropped > 0 {
		t.opts.Logger.Warn("presence: subscriptions that ended while the store was behind are missing from the history", "count", dropped)
	}
	for batch := range slices.Chunk(due, writeBatch) {
		err := t.persist(ctx, func(ctx context.Context) error {
			return t.store.Write(ctx, session, t.ledger.offer(batch, session))
		})
		if err != nil {
			return batch, err
		}
	}
	return nil, nil
}

// writeAll makes one attempt at writes that are not the ledger's.
func (t *Tracker) writeAll(ctx context.Context, session string, writes []Write) error {
	for batch := range slices.Chunk(writes, writeBatch) {
		attempt, cancel := context.WithTimeout(ctx, writeTimeout)
		err := t.store.Write(attempt, session, batch)
		cancel()
		if err != nil {
			return err
		}
	}
	return nil
}

// persist calls op until it succeeds, the session is lost or the Tracker closes.
func (t *Tracker) persist(ctx context.Context, op func(context.Context) error) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, writeTimeout)
		err := op(attempt)
		cancel()
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		t.view.setWriteErr(err)
		if err == nil || errors.Is(err, ErrSessionLost) {
			return err
		}
		select {
		case <-time.After(retryPause):
		case <-t.closing:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// renew keeps the session alive until it is lost or ctx ends. While writes fail
// it lets the session run down: an instance that cannot record the end of a
// stream must not vouch for its streams.
func (t *Tracker) renew(ctx context.Context, session Session) error {
	for wait := session.RenewEvery; sleep(ctx, wait); {
		wait = min(retryPause, session.RenewEvery)
		if t.view.writesFail() {
			continue
		}
		attempt, cancel := context.WithTimeout(ctx, renewTimeout)
		err := t.store.Renew(attempt, session.ID)
		cancel()
		if errors.Is(err, ErrSessionLost) {
			return err
		}
		if err == nil {
			wait = session.RenewEvery
		}
	}
	return ctx.Err()
}
