package upstream

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/hearth/hearth/internal/test/bubble"
)

func TestMissingMemberOfAnAggregateIsAwaitedOnce(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		const timeout = 5 * time.Second
		asked := 0
		r := newRig(t, ManagerOptions{Fetch: func(ctx context.Context, c *Cluster) error {
			if c.Exists() {
				return nil
			}
			asked++
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(timeout):
				return errors.New("it has not come")
			}
		}})
		r.serve("near", static(at(a)))
		r.serve("both", `lb_policy: CLUSTER_PROVIDED, cluster_type: {name: aggregate, typed_config: {
			"@type": type.googleapis.com/envoy.extensions.clusters.aggregate.v3.ClusterConfig, clusters: [near, gone]}}`)
		wait := func(patience time.Duration) time.Duration {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			began := time.Now()
			must(t, r.Cluster("both").Wait(ctx))
			return time.Since(began)
		}
		wantEqual(t, "the wait of a caller that gives up", wait(time.Second), time.Second)
		wantEqual(t, "the first whole wait", wait(time.Minute), timeout)
		wantEqual(t, "the next wait", wait(time.Minute), time.Duration(0))
		wantEqual(t, "times asked", asked, 3)
	})
}
