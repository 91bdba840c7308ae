package xds_test

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/xds"
)

func TestChangedUnchangedAndRemoved(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), cds, rawOptions{Wildcard: true})
		equal(t, "synced", w.isSynced(), false)
		p.send(cds)
		equal(t, "synced", w.isSynced(), true)
		p.send(cds, "a=1", "b=1")
		p.send(cds, "a=1", "b=2")
		p.send(cds, "-a", "b=bad")
		p.send(cds, "a=1", "b=2")
		w.saw("first", "a=1 b=1", "a b=2", "-a b=bad", "a=1 b=2")
	})
}

func TestSotWOmission(t *testing.T) {
	const custom = "type.googleapis.com/example.Custom"
	for _, c := range []struct {
		typ  string
		opts rawOptions
		want list
	}{
		{eds, rawOptions{Names: list{"a"}}, nil},
		{rds, rawOptions{Wildcard: true}, list{""}},
		{lds, rawOptions{Names: list{"a"}}, list{"-a"}},
		{custom, rawOptions{Names: list{"a"}}, nil},
		{custom, rawOptions{Wildcard: true}, list{"-a"}},
		{custom, rawOptions{Wildcard: true, Partial: true}, list{""}},
	} {
		variant(t, false, func(t *testing.T, p *plane) {
			w := watch(t, p.client(xds.Options{}), c.typ, c.opts)
			p.send(c.typ, "a=1")
			p.send(c.typ)
			w.saw(append(list{"first a=1"}, c.want...)...)
		})
	}
}

func TestEmptyVersionsAreClaimedAndNeverCompared(t *testing.T) {
	variant(t, true, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), cds, rawOptions{Wildcard: true})
		for _, spec := range (list{"a=1", "a=2"}) {
			r := res(cds, spec)
			r.Version = ""
			p.push(cds, nil, r)
		}
		p.restart()
		p.expect(request{Type: cds, Held: versions{"a": ""}})
		w.saw("first a=1", "a=2")
	})
}

func TestNoNamesLeftIsNotAWildcard(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), eds, rawOptions{})
		p.expect()
		w.Subscribe("b", "a")
		p.expect(request{Type: eds, Names: list{"a", "b"}})
		w.Unsubscribe("a", "b")
		equal(t, "requests", len(p.heard()), 1)
		p.restart()
		p.expect()
	})
}

func TestDeltaWildcardWithNames(t *testing.T) {
	variant(t, true, func(t *testing.T, p *plane) {
		c := p.client(xds.Options{})
		all := watch(t, c, cds, rawOptions{Wildcard: true})
		p.send(cds, "a=1", "b=1")
		p.heard()
		one := watch(t, c, cds, rawOptions{Names: list{"a"}})
		one.saw("first a=1")
		p.expect(request{Type: cds, Names: list{"a"}})
		p.restart()
		p.expect(request{Type: cds, Names: list{"a", "*"}, Held: versions{"a": "1", "b": "1"}})
		all.Cancel()
		p.expect(request{Type: cds, Dropped: list{"*"}})
		p.restart()
		p.expect(request{Type: cds, Names: list{"a"}, Held: versions{"a": "1"}})
	})
}

func TestNamesAreNotLostWithANACK(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), eds, rawOptions{Names: list{"a"}})
		p.heard()
		w.during(func() error { w.Subscribe("b"); time.Sleep(time.Millisecond); return nil })
		p.send(eds, "a=bad")
		pass(time.Millisecond)
		if p.delta {
			p.expect(request{Type: eds, Names: list{"b"}}, request{Type: eds, Nonce: "n1", Error: "a: is bad"})
		} else {
			p.expect(request{Type: eds, Nonce: "n1", Names: list{"a", "b"}, Error: "a: is bad"}, request{Type: eds, Nonce: "n1", Names: list{"a", "b"}})
		}
	})
}

func TestServerThatDoesNotResendGetsANewStream(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), eds, rawOptions{Names: list{"a", "b"}})
		p.send(eds, "a=1")
		w.Unsubscribe("a")
		pass(time.Second)
		w.Subscribe("a")
		p.send(eds, "a=1")
		pass(time.Minute)
		equal(t, "streams, after a resend", p.opened(), 1)
		w.saw("first a=1", "a=1")

		w.Unsubscribe("a")
		pass(time.Second)
		w.Subscribe("a")
		pass(time.Minute)
		equal(t, "streams, after silence", p.opened(), 2)
		equal(t, "errors", len(w.errors()), 0)
	})
}

func TestBadResponsesLoseNothing(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		c := p.client(xds.Options{MaxResponseSize: 1 << 16})
		w := watch(t, c, cds, rawOptions{Wildcard: true})
		p.send(cds, "a=1")
		refused := func(parts ...string) error {
			t.Helper()
			contains(t, p.last().Error, parts...)
			equal(t, "a", w.holds()["a"], "1")
			errs := w.errors()
			equal(t, "errors", len(errs), 1)
			return errs[0]
		}

		p.send(cds, "a=1", "a=2")
		named, _ := errors.AsType[*xds.ResourceError](refused("a: duplicate"))
		equal(t, "the name", named.Name, "a")

		p.push(cds, nil, res(lds, "a=2"))
		contains(t, refused("has type", lds).Error(), "has type")

		garbage := res(cds, "")
		garbage.Resource.Value = []byte{0xff}
		p.push(cds, nil, garbage, res(cds, "b=1"))
		contains(t, refused("resource 0", "not valid protobuf").Error(), "resource 0")
		equal(t, "held", w.holds(), versions{"a": "1", "b": "1"})

		p.send(lds, "a=1")
		p.expect()
		contains(t, c.Status().LastError.Error(), lds, "not asked for")

		p.send(cds, "a="+strings.Repeat("x", 1<<16))
		err := w.errors()[0]
		equal(t, "is a stream failure", errors.Is(err, xds.ErrStream), true)
		contains(t, err.Error(), "ResourceExhausted")
		equal(t, "held", w.holds(), versions{"a": "1", "b": "1"})
	})
}

func TestErrorTextIsCutAndValid(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), cds, rawOptions{Wildcard: true})
		w.during(func() error { return errors.New("\xff!" + strings.Repeat("é", 5000)) })
		p.send(cds)
		text := p.last().Error
		if len(text) > 4096+len("...(truncated)") || !strings.HasSuffix(text, "é...(truncated)") || !utf8.ValidString(text) {
			t.Errorf("the NACK says %q", text)
		}
	})
}

func TestTTLAndHeartbeats(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		mortal := func(spec string, ttl time.Duration) *discoveryv3.Resource {
			r := res(cds, spec)
			r.Ttl = durationpb.New(ttl)
			return r
		}
		w := watch(t, p.client(xds.Options{}), cds, rawOptions{Wildcard: true})
		p.push(cds, nil, mortal("a=1", 10*time.Second), mortal("b=1", time.Second), mortal("c=1", time.Minute))
		p.push(cds, nil, mortal("a=1", 10*time.Second), res(cds, "b=1"), mortal("c=1", time.Minute))
		pass(9 * time.Second)
		beat := mortal("a=1", 10*time.Second)
		beat.Resource = nil
		p.push(cds, nil, beat)
		equal(t, "the answer to a heartbeat", p.last().Error, "")
		pass(9 * time.Second)
		w.saw("first a=1 b=1 c=1", "a b c", "")
		pass(time.Second)
		w.saw("-a")
		p.restart()
		p.expect(request{Type: cds, Held: versions{"b": "1", "c": "1"}})
		pass(time.Hour)
		w.saw("-c")
		if p.delta {
			p.push(cds, nil, beat)
			contains(t, p.last().Error, "a: has no body")
		}
	})
}

func TestAliases(t *testing.T) {
	variant(t, true, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), rds, rawOptions{Names: list{"nick", "unknown"}})
		found := res(rds, "true=1")
		found.Aliases = list{"nick", "other"}
		p.push(rds, nil, found, &discoveryv3.Resource{Name: "unknown", Aliases: list{"unknown"}})
		equal(t, "the answer", p.last().Error, "")
		p.send(rds, "-true")
		w.saw("first -unknown nick=1", "-nick")
	})
}

func TestXDSTPNamesAndCollections(t *testing.T) {
	variant(t, true, func(t *testing.T, p *plane) {
		const base = "xdstp://auth/envoy.config.cluster.v3.Cluster/"
		w := watch(t, p.client(xds.Options{}), cds, rawOptions{Names: list{base + "one?z&a", base + "dir/*"}})
		p.send(cds, base+"one?a&z=1", base+"dir/x=1", base+"dir/deeper/y=1")
		w.saw(fmt.Sprintf("first %[1]sdir/x=1 %[1]sone?z&a=1", base))
		w.Unsubscribe(base + "dir/*")
		p.restart()
		p.expect(request{Type: cds, Names: list{base + "one?a&z"}, Held: versions{base + "one?a&z": "1"}})
	})
}

// The server sent the resource before it read the unsubscription, and has deleted it since. It will never say so.
func TestResponseThatCrossesAnUnsubscriptionIsNotTaken(t *testing.T) {
	variant(t, true, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), eds, rawOptions{Names: list{"a"}})
		p.heard()
		w.Unsubscribe("a")
		p.expect(request{Type: eds, Dropped: list{"a"}})
		w.Subscribe("a")
		p.send(eds, "a=1")
		w.saw()
		pass(time.Second)
		p.expect(request{Type: eds, Nonce: "n1"}, request{Type: eds, Names: list{"a"}})
	})
}

// Bytes that are held under the name in their first field need not have that name when they come without a wrapper.
func TestBareResourceIsNamedByAllOfItsBytes(t *testing.T) {
	for _, tail := range (list{"\n\x01b", "\xff"}) { // a second name, and a broken field
		variant(t, false, func(t *testing.T, p *plane) {
			w := watch(t, p.client(xds.Options{}), cds, rawOptions{Wildcard: true})
			r := res(cds, "a=1")
			r.Resource.Value, r.Ttl = append(r.Resource.Value, tail...), durationpb.New(time.Hour)
			p.push(cds, nil, r)
			r.Ttl = nil
			p.push(cds, nil, r)
			equal(t, "rejected", len(w.errors()) > 0, tail == "\xff")
			if tail != "\xff" {
				w.saw("first a=1", "-a b=1")
			}
		})
	}
}

func TestNewStreamClaimsNoVersionAfterTheClientRejectedPart(t *testing.T) {
	variant(t, false, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), cds, rawOptions{Wildcard: true})
		p.send(cds, "a=1")
		p.send(cds, "a=2", "a=3")
		equal(t, "held", w.holds(), versions{"a": "2"})
		equal(t, "the version in the NACK", p.last().Version, "v1")
		p.restart()
		p.expect(request{Type: cds})
	})
}

// go-control-plane does not answer a NACK that carries the version to which it has gone back.
func TestRollbackAfterAPartlyAppliedResponse(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		snapshots := cache.NewSnapshotCache(false, cache.IDHash{}, nil)
		publish := func(version string, contents versions) {
			var clusters []types.Resource
			for name, content := range contents {
				clusters = append(clusters, &clusterv3.Cluster{Name: name, AltStatName: content})
			}
			snapshot := must(cache.NewSnapshot(version, map[string][]types.Resource{cds: clusters}))
			equal(t, "error", snapshots.SetSnapshot(t.Context(), "node", snapshot), nil)
			pass(10 * time.Second)
		}
		c := must(xds.NewClient(serve(t, server.NewServer(t.Context(), snapshots, nil)),
			xds.Options{Node: &corev3.Node{Id: "node"}, Logger: slog.New(slog.DiscardHandler)}))
		defer c.Close()
		w := watch(t, c, cds, rawOptions{Wildcard: true})
		good := versions{"a": "1", "b": "1"}
		publish("good", good)
		publish("spoilt", versions{"a": "2", "b": "bad"})
		equal(t, "held", w.holds(), versions{"a": "2", "b": "1"})
		publish("good", good)
		equal(t, "held", w.holds(), good)
	})
}

func TestSilenceAfterARepeatedNACKIsQuestionedOnce(t *testing.T) {
	variant(t, false, func(t *testing.T, p *plane) {
		watch(t, p.client(xds.Options{}), cds, rawOptions{Wildcard: true})
		p.send(cds, "a=1")
		p.send(cds, "a=bad")
		p.heard()
		pass(5 * time.Second)
		p.expect() // this server need not be one that answers NACKs
		p.raw(&discoveryv3.DiscoveryResponse{TypeUrl: cds, VersionInfo: "v2", Nonce: "again", Resources: []*anypb.Any{res(cds, "a=bad").Resource}})
		pass(time.Hour)
		nack := request{Type: cds, Nonce: "again", Error: "a: is bad"}
		first := nack
		first.Version = "v1"
		p.expect(first, nack)
	})
}

func TestOversizeResponseIsTracedToItsType(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		c := p.client(xds.Options{MaxResponseSize: 1 << 16})
		clusters, listeners := watch(t, c, cds, rawOptions{Wildcard: true}), watch(t, c, lds, rawOptions{Wildcard: true})
		told := func(errs []error) bool {
			return slices.ContainsFunc(errs, func(err error) bool { return errors.Is(err, xds.ErrTooLarge) })
		}
		large := "a=" + strings.Repeat("x", 1<<16)
		p.send(cds, "a=1")
		p.send(lds, "a=1")
		p.send(lds, large)
		equal(t, "told, before there is proof", told(clusters.errors()) || told(listeners.errors()), false)
		equal(t, "listeners are asked for beside clusters", p.Asking(lds) != nil, false)
		p.send(cds, "a=2")
		equal(t, "clusters meanwhile", clusters.holds(), versions{"a": "2"})
		pass(time.Second)
		p.send(lds, large)
		equal(t, "told", []bool{told(clusters.errors()), told(listeners.errors())}, []bool{false, true})
	})
}
