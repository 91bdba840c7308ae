package xds_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hearth/hearth/xds"
)

func TestRefusedUpdateIsOfferedAgain(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), cds, rawOptions{Wildcard: true})
		p.send(cds, "a=1", "b=1")
		p.heard()
		w.saw("first a=1 b=1")
		var calls []time.Time
		w.during(func() error { calls = append(calls, time.Now()); return errors.New("the disk is full") })
		p.send(cds, "a=2", "-b")
		pass(time.Minute)
		w.during(nil)
		if n := len(calls); n < 12 || n > 50 || calls[1].Sub(calls[0]) > time.Second {
			t.Fatalf("calls at %v", calls)
		}
		p.expect(request{Type: cds, Version: "v1", Nonce: "n2", Error: "update rejected: the disk is full"})
		pass(time.Hour)
		want := make(list, len(calls)+1)
		for i := range want {
			want[i] = "-b a=2"
		}
		w.saw(want...)
		p.expect(request{Type: cds, Version: "v2", Nonce: "n2"})
		equal(t, "streams", p.opened(), 1)
		p.restart()
		p.expect(request{Type: cds, Version: "v2", Held: versions{"a": "2"}})
	})
}

func TestOnlyWhatMayYetSucceedIsOfferedAgain(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), cds, rawOptions{Wildcard: true})
		p.send(cds, "final=bad", "good=1", "late=1", "applied=1", "mended=bad for now")
		w.Reject("late", errors.New("port in use"))
		w.Reject("applied", &xds.ResourceError{Name: "applied", Err: errors.New("a route is closed"), Applied: true})
		w.saw("first applied=1 final=bad good=1 late=1 mended=bad for now")
		for start := time.Now(); len(w.seen()) == 0 && time.Since(start) < time.Second; {
			pass(10 * time.Millisecond)
		}
		w.saw("late=1 mended=bad for now")
		contains(t, fmt.Sprint(p.heard()), "late: port in use", " applied: a route is closed")
		p.send(cds, "good=1", "late=1", "mended=2", "-final", "-applied")
		pass(time.Hour)
		w.saw("-applied -final good late mended=2")
	})
}

func TestResourceErrors(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		c := p.client(xds.Options{})
		w := watch(t, c, cds, rawOptions{Names: list{"gone", "kept", "denied"}})
		p.send(cds, "gone=1", "kept=1")
		p.heard()
		var errs []*discoveryv3.ResourceError
		for name, code := range map[string]codes.Code{"gone": codes.NotFound, "kept": codes.Unavailable, "denied": codes.PermissionDenied} {
			errs = append(errs, &discoveryv3.ResourceError{ResourceName: &discoveryv3.ResourceName{Name: name}, ErrorDetail: status.New(code, "why").Proto()})
		}
		if p.delta {
			p.raw(&discoveryv3.DeltaDiscoveryResponse{TypeUrl: cds, Nonce: "e", ResourceErrors: errs})
		} else {
			p.raw(&discoveryv3.DiscoveryResponse{TypeUrl: cds, Nonce: "e", ResourceErrors: errs})
		}
		w.saw("first gone=1 kept=1", "-gone")
		equal(t, "the NACK", p.last().Error, "")
		equal(t, "synced", w.isSynced(), true)
		got := map[string]codes.Code{}
		for _, err := range w.errors() {
			named, _ := errors.AsType[*xds.ResourceError](err)
			got[named.Name] = status.Code(err)
		}
		equal(t, "errors", got, map[string]codes.Code{"kept": codes.Unavailable, "denied": codes.PermissionDenied})

		second := watch(t, c, cds, rawOptions{Names: list{"denied"}})
		equal(t, "a later watch's errors", fmt.Sprint(second.errors()), "[denied: PermissionDenied: why]")
		equal(t, "it is synced", second.isSynced(), true)
		p.send(cds, "denied=1", "kept=1")
		equal(t, "errors once it has come", len(watch(t, c, cds, rawOptions{Names: list{"denied"}}).errors()), 0)
	})
}
