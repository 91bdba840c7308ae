package upstream

import (
	"context"
	"slices"
)

// fetch applies [ManagerOptions.Fetch] to the cluster, and to the members of an aggregate. It fails only for the former.
func (c *Cluster) fetch(ctx context.Context) error {
	fetch := c.manager.options.Fetch
	if fetch == nil {
		return nil
	}
	if err := fetch(ctx, c); err != nil {
		return err
	}
	for all, i := append(make([]*Cluster, 0, 4), c), 0; i < len(all); i++ {
		for _, member := range all[i].aggregated() {
			if !slices.Contains(all, member) {
				member.fetchAsMember(ctx)
				all = append(all, member)
			}
		}
	}
	return nil
}

// fetchAsMember waits for the cluster unless it has already failed to come. It is then still asked for, but the requests that other
// members can serve are not held up each time.
func (c *Cluster) fetchAsMember(ctx context.Context) {
	missed := c.missed.Load()
	if missed {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		cancel()
	}
	switch err := c.manager.options.Fetch(ctx, c); {
	case err == nil && missed:
		c.missed.Store(false)
	case err != nil && ctx.Err() == nil:
		c.missed.Store(true)
	}
}
