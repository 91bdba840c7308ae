package server_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hearth/hearth/internal/test/testcert"
)

// restartFromCache fills a cache, shuts the server down, and starts another. The listener on port 80 needs no secret, the
// cluster "vault" needs one, and the route table of the listener on port 81 has never come. No fetch has a timeout.
func (r *rig) restartFromCache(between func()) {
	r.t.Helper()
	r.options.XDSCacheDir = r.t.TempDir()
	r.backend(1)
	r.start(everything)
	r.set(cds, edsCluster("red", "0s", ""), edsCluster("vault", "0s", sdsSocket))
	r.add(eds, assignment("red", 1), assignment("vault", 2))
	r.add(sds, testcert.NewCA().Issue("test").Secret("identity"))
	r.set(lds, httpListener("front", 80))
	r.add(rds, routes("front", "red"))
	r.wantReady(true)
	r.set(lds, httpListener("front", 80), httpListener("side", 81))
	same(r.t, "error", nil, r.srv.Shutdown(r.t.Context()))
	between()
	r.start(everything)
}

// severable returns a switch that makes the next server's control plane unreachable. It is on.
func (r *rig) severable() *atomic.Bool {
	down := new(atomic.Bool)
	down.Store(true)
	r.options.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if down.Load() && address == "127.0.0.1:18000" {
			return nil, errors.New("no route")
		}
		return r.net.Dial(ctx, network, address)
	}
	return down
}

func TestStartFromTheCacheGoesOnWithoutWhatItLacks(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		var down *atomic.Bool
		r.restartFromCache(func() { down = r.severable() })
		pass(4*time.Second - time.Millisecond) // for the secret, and then for the route table
		r.wantReady(false)
		pass(time.Millisecond)
		r.wantReady(true)
		same(t, "answer", "1", r.get(80))
		r.wantStat("control_plane.serving_from_cache", 1)
		mentions(t, r.page("/init_dump"), "vault", "identity", "side", "the xDS cache does not hold it")

		down.Store(false)
		pass(time.Minute)
		r.add(sds, testcert.NewCA().Issue("test").Secret("identity"))
		mentions(t, r.page("/config_dump?resource=dynamic_active_secrets"), "identity")
		r.add(rds, routes("side", "red"))
		same(t, "answer", "1", r.get(81))
	})
}

func TestStartFromTheCacheGivesASilentControlPlaneLonger(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.restartFromCache(func() {})
		pass(12*time.Second - time.Millisecond) // for the first response, the secret and the route table
		r.wantReady(false)
		pass(time.Millisecond)
		r.wantReady(true)
		same(t, "answer", "1", r.get(80))
	})
}

func TestStartFromTheCacheWaitsForAControlPlaneThatAnswers(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.restartFromCache(func() {})
		pass(3 * time.Second)
		r.add(eds, assignment("red", 1))
		pass(time.Minute)
		r.wantStat("control_plane.serving_from_cache", 1)
		r.wantPending(`cluster "vault"`, "LDS")
	})
}

func TestEmptyCacheShortensNoWait(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.options.XDSCacheDir = t.TempDir()
		r.start(clustersOnly)
		r.set(cds, edsCluster("red", "0s", ""))
		r.disconnect()
		pass(time.Minute)
		r.wantPending(`cluster "red"`)
	})
}
