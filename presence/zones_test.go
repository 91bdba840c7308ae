package presence_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/google/go-cmp/cmp"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/presence"
)

var east = presence.Zone{Name: "east"}

// wire carries one Export to one Import, through a queue.
type wire struct {
	cut  func()       // as when a connection breaks
	hold atomic.Int64 // the pause before each message is delivered
	sent atomic.Int64 // bytes
}

func export(t *testing.T, from, to *presence.Tracker, zone presence.Zone) *wire {
	ctx, cancel := context.WithCancel(t.Context())
	queue := make(chan []byte, 1000)
	var running sync.WaitGroup
	w := &wire{cut: func() { cancel(); running.Wait() }}
	t.Cleanup(w.cut)
	running.Go(func() {
		defer cancel()
		_ = from.Export(ctx, func(message []byte) error {
			w.sent.Add(int64(len(message)))
			queue <- message
			return nil
		})
	})
	running.Go(func() {
		defer cancel()
		err := to.Import(zone, func() ([]byte, error) {
			for start := time.Now(); time.Since(start) < time.Duration(w.hold.Load()) && ctx.Err() == nil; {
				time.Sleep(100 * time.Millisecond)
			}
			select {
			case message := <-queue:
				return message, nil
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		})
		if !errors.Is(err, context.Canceled) && !errors.Is(err, presence.ErrClosed) {
			t.Errorf("Import = %v", err)
		}
	})
	return w
}

// zones is a zone with one node online and one offline, and a global control
// plane of two instances, of which the second only reads.
type zones struct {
	zoneStore, globalStore *link
	zone, global, reader   *presence.Tracker
	wire                   *wire
	leave                  func()
}

var (
	reported   = statuses{"east": online, "east//dp": online, "east//gone": offline}
	unreported = func(zone presence.Status) statuses {
		return statuses{"east": zone, "east//dp": unknown, "east//gone": unknown}
	}
)

func withZones(t *testing.T, test func(*testing.T, *zones)) {
	bubble.Test(t, func(t *testing.T) {
		z := &zones{zoneStore: leased(openBolt(t)), globalStore: leased(openBolt(t))}
		z.zone = track(t, z.zoneStore, presence.Options{Instance: "z"})
		z.global = track(t, z.globalStore, presence.Options{Instance: "g"})
		z.reader = track(t, z.globalStore.Store, presence.Options{Instance: "r"})
		z.leave = connect(t, z.zone, newNode("dp", "Dataplane", ""))
		connect(t, z.zone, newNode("gone", "ZoneIngress", ""))()
		z.wire = export(t, z.zone, z.global, east)
		wantStatuses(t, z.reader, reported)
		test(t, z)
	})
}

func TestZoneIsMirrored(t *testing.T) {
	withZones(t, func(t *testing.T, z *zones) {
		z.leave()
		_, _, err := subscribe(t.Context(), newControlPlane(z.zone.Callbacks(nil)).inMemory(t, nil), newNode("new", "Dataplane", "dp"))
		must(t, err)
		must(t, z.zone.Forget(t.Context(), presence.Key{ID: "gone"}))
		settle()
		want := z.zone.List()
		for i := range want {
			want[i].Zone = "east"
		}
		got := z.reader.List()
		if diff := cmp.Diff(want, got[1:]); diff != "" || len(want) != 2 || got[0].Kind != "Zone" {
			t.Errorf("the zone is %+v, and its nodes differ:\n%s", got[0], diff)
		}

		z.globalStore.writes.Store(0)
		z.wire.sent.Store(0)
		time.Sleep(time.Minute)
		if writes, sent := z.globalStore.writes.Load(), z.wire.sent.Load(); writes != 0 || sent > 60*2*60 {
			t.Errorf("an idle minute cost %d writes and %d bytes", writes, sent)
		}
	})
}

func TestZoneReconnects(t *testing.T) {
	withZones(t, func(t *testing.T, z *zones) {
		z.wire.cut()
		wantStatuses(t, z.reader, unreported(offline))
		must(t, z.zone.Forget(t.Context(), presence.Key{ID: "gone"}))
		z.leave()
		settle()
		export(t, z.zone, z.reader, east)
		wantStatuses(t, z.global, statuses{"east": online, "east//dp": offline})
		wantHistory(t, z.global, "east", "g:disconnected", "r:")
		if count := stored(t, z.globalStore.Store); count != 3 {
			t.Errorf("%d records are stored, want two of the zone and one of its node", count)
		}
	})
}

func TestSecondLinkKeepsAZoneOnline(t *testing.T) {
	withZones(t, func(t *testing.T, z *zones) {
		watchFor(t, z.reader, unknown)
		second := export(t, z.zone, z.reader, east)
		settle()
		second.hold.Store(int64(time.Hour))
		time.Sleep(5 * time.Second)
		z.leave()
		wantStatuses(t, z.reader, statuses{"east": online, "east//dp": offline, "east//gone": offline})
		second.hold.Store(0)
		settle()
		z.wire.cut()
		wantStatuses(t, z.reader, statuses{"east": online, "east//dp": offline, "east//gone": offline})
	})
}

func TestSilentZone(t *testing.T) {
	withZones(t, func(t *testing.T, z *zones) {
		z.wire.hold.Store(int64(time.Hour))
		time.Sleep(2600 * time.Millisecond)
		wantStatuses(t, z.reader, unreported(unknown))

		// What sat in the queue says that dp is online, and is not news.
		time.Sleep(time.Minute)
		z.leave()
		time.Sleep(10 * time.Second)
		stop := watchFor(t, z.reader, online)
		z.wire.hold.Store(int64(100 * time.Millisecond))
		time.Sleep(10 * time.Second)
		stop()
		z.wire.hold.Store(0)
		wantStatuses(t, z.reader, statuses{"east": online, "east//dp": offline, "east//gone": offline})
	})
}

func TestZoneWhoseStoreFails(t *testing.T) {
	withZones(t, func(t *testing.T, z *zones) {
		z.zoneStore.deaf.Store(true)
		time.Sleep(time.Second)
		wantStatuses(t, z.reader, unreported(online))
		z.zoneStore.deaf.Store(false)
		wantStatuses(t, z.reader, reported)
	})
}

func TestImportingInstanceLosesItsSession(t *testing.T) {
	withZones(t, func(t *testing.T, z *zones) {
		z.globalStore.refuse.Store(true)
		z.globalStore.expire(t)
		wantStatuses(t, z.reader, unreported(offline))
		must(t, z.zone.Forget(t.Context(), presence.Key{ID: "gone"}))
		settle()
		z.globalStore.refuse.Store(false)
		wantStatuses(t, z.reader, statuses{"east": online, "east//dp": online})
	})
}

func TestRemovedNodeDoesNotReturnWithABackup(t *testing.T) {
	withZones(t, func(t *testing.T, z *zones) {
		store := z.globalStore.Store
		var backup []presence.Write
		ctx, cancel := context.WithCancel(t.Context())
		_ = store.Watch(ctx, func(u presence.Update) {
			for _, e := range u.Entries {
				backup = append(backup, presence.Write{Key: e.Key, Value: e.Value})
			}
			cancel()
		})
		must(t, z.zone.Forget(t.Context(), presence.Key{ID: "dp"}))
		settle()
		session, err := store.Join(t.Context())
		must(t, errors.Join(err, store.Write(t.Context(), session.ID, backup), store.Leave(t.Context(), session.ID)))
		z.globalStore.expire(t)
		wantStatuses(t, z.reader, statuses{"east": online, "east//gone": offline})
	})
}

func TestForgettingAZoneForgetsItsNodes(t *testing.T) {
	withZones(t, func(t *testing.T, z *zones) {
		if err := z.reader.Forget(t.Context(), presence.Key{Zone: "east", ID: "dp"}); err == nil || !strings.Contains(err.Error(), `in zone "east"`) {
			t.Errorf("Forget = %v", err)
		}
		must(t, z.reader.Forget(t.Context(), presence.Key{ID: "east"}))
		wantStatuses(t, z.reader, statuses{})
		z.wire.cut()
		settle()
		if count := stored(t, z.globalStore.Store); count != 0 {
			t.Errorf("%d records are stored", count)
		}
	})
}

func TestZonesAndTenantsAreApart(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		zone := track(t, openBolt(t), presence.Options{Identify: func(_ context.Context, n *corev3.Node) (tenant, id string) { return n.GetCluster(), n.GetId() }})
		global := track(t, openBolt(t), presence.Options{})
		connect(t, zone, newNode("dp", "", ""))
		connect(t, zone, newNode("other", "b", ""))
		connect(t, global, newNode("dp", "", ""))()
		export(t, zone, global, east)
		export(t, zone, global, presence.Zone{Name: "east", Tenant: "a"})
		export(t, global, zone, presence.Zone{Name: "up"}) // what was imported is not passed on
		wantStatuses(t, global, statuses{
			"dp": offline, "east": online, "east//dp": online, "east/b/other": online, "east//up": online,
			"/a/east": online, "east/a/dp": online, "east/a/up": online,
		})
	})
}

func TestLargeZone(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		payload := bytes.Repeat([]byte("x"), 4096)
		zone := track(t, openBolt(t), presence.Options{Payload: func(context.Context, *corev3.Node) []byte { return payload }})
		global := track(t, openBolt(t), presence.Options{})
		for i := range 250 {
			connect(t, zone, newNode(fmt.Sprint(i), "", ""))
		}
		connect(t, zone, newNode("fleet", "", ""))()
		for range 100 {
			connect(t, zone, newNode("fleet", "", ""))
		}
		settle()
		export(t, zone, global, east) // Import refuses a message that is too large
		settle()
		fleet, _ := global.Lookup(presence.Key{Zone: "east", ID: "fleet"})
		if nodes := len(global.List()); nodes != 252 || fleet.Status != online || len(fleet.Subscriptions) != 26 || fleet.Subscriptions[0].Reason != "" {
			t.Errorf("among %d nodes, the fleet is %s with %q", nodes, fleet.Status, history(fleet))
		}
	})
}

// replay returns a receive function that gives messages, and then what end does.
func replay(messages [][]byte, end func() error) func() ([]byte, error) {
	return func() ([]byte, error) {
		if len(messages) == 0 {
			return nil, end()
		}
		next := messages[0]
		messages = messages[1:]
		return next, nil
	}
}

func exportSample(t testing.TB) [][]byte {
	data, err := os.ReadFile("testdata/export-v1.jsonl")
	must(t, err)
	return slices.Collect(bytes.Lines(data))
}

func TestSampleOfExportFormat1(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		global := track(t, openBolt(t), presence.Options{Instance: "g"})
		must(t, global.Import(east, replay(exportSample(t), func() error {
			wantStatuses(t, global, statuses{"east": online, "east/acme/web-1": online})
			return io.EOF
		})))
		wantHistory(t, global, "east", "g:closed")
	})
}

func TestBadImports(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		global := track(t, openBolt(t), presence.Options{Instance: "g", History: 1})
		for want, message := range map[string]string{
			"have format 2":              `{"format":2,"seq":"new"}`,
			"not from Export: ":          `{"format":1,`,
			"not from Export":            `{}`,
			"message 2 came where 1 was": `{"format":1,"seq":2}`,
			"the limit is 1048576":       strings.Repeat(" ", 1<<20+1),
		} {
			err := global.Import(east, replay([][]byte{[]byte(message)}, func() error { return io.EOF }))
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), `zone "east"`) {
				t.Errorf("Import = %v, want %q", err, want)
			}
			wantHistory(t, global, "east", "g:rejected")
		}
		for want, zone := range map[string]presence.Zone{"id is empty": {}, "payload is longer": {Name: "a", Payload: make([]byte, 4097)}} {
			if err := global.Import(zone, nil); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("Import = %v, want %q", err, want)
			}
		}
		// A bad node costs only itself.
		const subs = `"subscriptions":[{"id":"1"}]`
		message := `{"format":1,"seq":1,"nodes":[7,{"id":"bare","status":"online"},{"id":"odd","status":"up",` + subs + `},{"status":"online",` + subs +
			`},{"id":"huge","status":"online","kind":"` + strings.Repeat("<", 100<<10) + `",` + subs + `},{"id":"good","zone":"west","status":"online",` + subs + `}]}`
		must(t, global.Import(east, replay([][]byte{[]byte(message)}, func() error {
			wantStatuses(t, global, statuses{"east": online, "east//good": online})
			return io.EOF
		})))
	})
}

// Whatever a zone sends stays within its name and tenant, and ends with its stream.
func FuzzImport(f *testing.F) {
	f.Add(bytes.Join(exportSample(f), nil))
	f.Fuzz(func(t *testing.T, messages []byte) {
		bubble.Test(t, func(t *testing.T) {
			global := track(t, openBolt(t), presence.Options{})
			_ = global.Import(presence.Zone{Name: "east", Tenant: "acme"}, replay(slices.Collect(bytes.Lines(messages)), func() error {
				settle()
				return io.EOF
			}))
			settle()
			for _, n := range global.List() {
				if n.Tenant != "acme" || n.Zone != "east" && nameOf(n) != "/acme/east" || n.Status == online {
					t.Errorf("got %+v", n)
				}
			}
		})
	})
}
