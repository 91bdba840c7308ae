package presence

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// forgetRequest asks the writer to store writes after all that the ledger holds.
type forgetRequest struct {
	writes []Write
	done   chan error // has room for the answer
}

// Forget removes a node and its history from every instance, as when it was
// deleted. Its open streams go on being served, unlisted; a later stream lists
// it again. Forgetting a zone's node also removes, within seconds, the nodes
// imported from it. An imported node can only be forgotten in its own zone.
//
// Forget returns once this instance no longer shows what it knew of the node.
// It waits for a store that fails until ctx ends.
func (t *Tracker) Forget(ctx context.Context, key Key) error {
	if key.Zone != "" {
		return fmt.Errorf("presence: node %q is imported: forget it in zone %q", key.ID, key.Zone)
	}
	if err := t.forget(ctx, key); err != nil {
		return fmt.Errorf("presence: forgetting node %q: %w", key.ID, err)
	}
	return nil
}

func (t *Tracker) forget(ctx context.Context, key Key) error {
	var seen sighting
	err := t.await(ctx, func() bool {
		var err error
		seen, err = t.view.lookup(key)
		return err == nil
	})
	if err != nil {
		return err
	}
	writes := map[string]Write{} // by subscription
	for _, r := range t.ledger.records(key) {
		writes[r.key()] = r.forgetting()
	}
	if seen.node != nil {
		for _, e := range seen.node.entries {
			writes[e.key()] = e.forgetting()
		}
	}
	for {
		err := t.submit(ctx, slices.Collect(maps.Values(writes)))
		if err == nil {
			break
		}
		if errors.Is(err, ErrClosed) || !sleep(ctx, retryPause) {
			return err
		}
	}
	return t.await(ctx, func() bool {
		seen, _ := t.view.lookup(key)
		return seen.node == nil || !slices.ContainsFunc(seen.node.entries, func(e *entry) bool { return writes[e.key()].Key != "" })
	})
}

// forgetting returns the write that forgets a subscription. Deleting an open one
// would not do, since its instance writes it again.
func (r *record) forgetting() Write {
	if r.ended() {
		return Write{Key: r.key()}
	}
	mark := record{Node: r.Node, Tenant: r.Tenant, Forgets: r.key()}
	return mark.write(0)
}

// submit has the writer make one attempt at writes.
func (t *Tracker) submit(ctx context.Context, writes []Write) error {
	request := forgetRequest{writes: writes, done: make(chan error, 1)}
	for queue := t.forgets; ; queue = nil {
		select {
		case queue <- request:
		case err := <-request.done:
			return err
		case <-t.closing:
			return ErrClosed
		case <-ctx.Done():
			return errors.Join(ctx.Err(), t.Err())
		}
	}
}

// await returns once the view meets a condition.
func (t *Tracker) await(ctx context.Context, met func() bool) error {
	for {
		changed, _ := t.view.next()
		if met() {
			return nil
		}
		select {
		case <-changed:
		case <-t.closing:
			return ErrClosed
		case <-ctx.Done():
			return errors.Join(ctx.Err(), t.Err())
		}
	}
}
