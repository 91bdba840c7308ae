package server_test

import (
	"context"
	"errors"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/upstream"
)

func loopback(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port)
}

// wantErr checks that err matches each of the targets, or is nil if there are none.
func wantErr(t *testing.T, err error, targets ...error) {
	t.Helper()
	if len(targets) == 0 && err != nil {
		t.Fatal(err)
	}
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got %v, want %v", err, target)
		}
	}
}

func TestClustersFromCode(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.build(clustersOnly)
		wantErr(t, r.srv.SetHosts("early", loopback(7)))
		r.launch()
		r.wantPort("early", 7) // it does not wait for CDS
		r.set(cds)

		wantErr(t, r.srv.SetCluster(parse(new(clusterv3.Cluster), "name: own, metadata: {filter_metadata: {shop: {tier: gold}}}")))
		own := r.srv.Cluster("own")
		wantErr(t, r.srv.SetHosts("own", loopback(1)))
		r.wantPort("own", 1)
		first := own.Hosts()[0].Host
		wantErr(t, r.srv.SetHosts("own", loopback(1), loopback(2)))
		same(t, "hosts", 2, len(own.Hosts()))
		same(t, "the host stayed", true, own.Hosts()[0].Host == first)
		same(t, "metadata", "gold", own.Metadata().GetFilterMetadata()["shop"].GetFields()["tier"].GetStringValue())

		err := r.srv.SetCluster(parse(new(clusterv3.Cluster), "name: own, connect_timeout: -1s"))
		if fault, ok := errors.AsType[*server.FieldError](err); !ok || fault.Resource != "own" || fault.Path != "connect_timeout" {
			t.Errorf("a bad cluster gave %v", err)
		}
		mentions(t, r.srv.SetHosts("own", netip.AddrPort{}).Error(), "load_assignment")
		mentions(t, r.srv.SetCluster(nil).Error(), "needs a name")
		r.set(cds) // which removes only its own
		same(t, "hosts", 2, len(own.Hosts()))

		wantErr(t, r.srv.RemoveCluster("own"))
		wantErr(t, own.Err(), upstream.ErrUnknownCluster)
		wantErr(t, r.srv.RemoveCluster("own"))
		r.srv.Close()
		wantErr(t, r.srv.SetHosts("own"), server.ErrClosed)
	})
}

func TestClusterFromCodeWarms(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.serving()
		wantErr(t, r.srv.SetHosts("own", loopback(1)))
		wantErr(t, r.srv.SetCluster(edsCluster("own", "0s", "")))
		r.wantPending(`cluster "own"`)
		r.wantPort("own", 1)
		mentions(t, r.srv.SetHosts("own", loopback(3)).Error(), "EDS")
		synctest.Wait()
		r.add(eds, assignment("own", 2))
		r.wantPort("own", 2)
	})
}

func TestAClusterHasOneOwner(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.start(clustersOnly)
		r.set(cds, staticCluster("red", 1))
		for _, name := range []string{"xds", "red"} {
			wantErr(t, r.srv.SetHosts(name, loopback(2)), server.ErrNameTaken)
			wantErr(t, r.srv.RemoveCluster(name), server.ErrNameTaken)
		}
		r.wantPort("red", 1)

		wantErr(t, r.srv.SetHosts("own", loopback(3)))
		mentions(t, r.push(cds, true, staticCluster("red", 2), staticCluster("own", 4)), "own", "taken by the program")
		r.wantPort("red", 2)
		r.wantPort("own", 3)
		wantErr(t, r.srv.RemoveCluster("own"))
		pass(2 * time.Minute)
		r.wantPort("own", 4)
	})
}

func TestAClusterSaysWhyItIsNotThere(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.start(clustersOnly)
		r.set(cds)
		red, waited := r.srv.Cluster("red"), make(chan error, 1)
		go func() { waited <- red.Wait(t.Context()) }()
		const absent = `cluster "red": unknown cluster`
		same(t, "error", absent, red.Err().Error())

		r.push(cds, true, edsCluster("red", "0s", "connect_timeout: -1s"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantErr(t, red.Wait(ctx), upstream.ErrRejected, upstream.ErrUnknownCluster, context.DeadlineExceeded)
		_, err := red.Pick(upstream.Hint{})
		mentions(t, err.Error(), "rejected", "connect_timeout")
		r.set(cds)
		same(t, "error", absent, red.Err().Error())

		r.set(cds, edsCluster("red", "0s", ""))
		wantErr(t, red.Err(), upstream.ErrWarming, upstream.ErrUnknownCluster)
		pass(time.Minute) // a delta client lets a moment go by before it asks again for a name that it has dropped
		same(t, "waits that ended", 0, len(waited))
		r.add(eds, assignment("red", 1))
		if err := red.Err(); err != nil {
			t.Fatalf("%v; pending: %v; log:\n%s", err, r.srv.Status().Pending, r.log.String())
		}
		same(t, "waits that ended", 1, len(waited))
		wantErr(t, <-waited)
	})
}

func TestRequestsWaitForAWarmingCluster(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.backend(1)
		r.start(clustersOnly)
		const limit = "circuit_breakers: {thresholds: [{max_pending_requests: 2}]}"
		r.set(cds, edsCluster("red", "0s", limit), edsCluster("blue", "0s", ""))
		send := func(ctx context.Context, cluster string) chan error {
			result := make(chan error, 1)
			go func() {
				_, err := r.fetch(ctx, cluster)
				result <- err
			}()
			synctest.Wait()
			return result
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		patient, hasty, orphan := send(t.Context(), "red"), send(ctx, "red"), send(t.Context(), "blue")
		wantErr(t, <-send(t.Context(), "red"), upstream.ErrOverflow)
		wantErr(t, <-send(t.Context(), "green"), upstream.ErrUnknownCluster)
		wantErr(t, <-hasty, upstream.ErrWarming, context.DeadlineExceeded)

		r.set(cds, edsCluster("red", "0s", limit+", connect_timeout: 2s"))
		wantErr(t, <-orphan, upstream.ErrUnknownCluster)
		r.add(eds, assignment("red", 1))
		wantErr(t, <-patient)
		r.wantStat("cluster.red.upstream_rq_pending_active", 0)
		r.wantStat("cluster.red.upstream_rq_pending_overflow", 1)
	})
}
