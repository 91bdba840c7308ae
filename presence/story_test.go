package presence_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/internal/testrig"
)

// The whole story: a global instance imports the zone "east" from both of its
// instances, a and b, each of which serves a Dataplane and a ZoneIngress. The
// three processes are killed in each order. An instance within the test reads
// each store, so that there is somebody to ask to the end.
func TestStory(t *testing.T) {
	long(t)
	onSharedStores(t, func(t *testing.T, shared spec) {
		var starting sync.Mutex // many processes that start at once can starve the others of their leases
		tests := map[string]func(*testing.T){}
		for _, order := range []string{"a,b,global", "a,global,b", "b,a,global", "b,global,a", "global,a,b", "global,b,a"} {
			tests[order] = func(t *testing.T) {
				s := func() *story {
					starting.Lock()
					defer starting.Unlock()
					return startStory(t, shared)
				}()
				for name := range strings.SplitSeq(order, ",") {
					s.kill(name)
				}
			}
		}
		testrig.Together(t, tests)
	})
}

type story struct {
	t            *testing.T
	running      map[string]*instance
	zone, global *presence.Tracker
}

func startStory(t *testing.T, shared spec) *story {
	zone, global := shared.apart(), shared.apart()
	s := &story{t: t, zone: zone.track(t), global: global.track(t), running: map[string]*instance{"global": global.start(t, "global")}}
	zone.Global = s.running["global"].zones
	for _, name := range []string{"a", "b"} {
		s.running[name] = zone.start(t, name)
		cc := dial(t, s.running[name].xds)
		for _, kind := range []string{"Dataplane", "ZoneIngress"} {
			stream, resp, err := subscribe(t.Context(), cc, newNode(kind+"-"+name, kind, ""))
			must(t, err)
			must(t, stream.Send(ack(resp)))
		}
	}
	s.await(time.Now().Add(time.Hour))
	return s
}

// kill ends a process. One of the zone's is stopped, as if its machine had lost
// power, so that its stream to the global instance stays open.
func (s *story) kill(name string) {
	if name == "b" {
		s.running[name].pause()
	} else {
		s.running[name].kill()
	}
	delete(s.running, name)
	s.await(time.Now().Add(defaultBound))
}

// expected returns what the zone and the global control plane come to show.
func (s *story) expected() (zone, global statuses) {
	zone, global = statuses{}, statuses{"east": online}
	switch {
	case s.running["global"] == nil:
		global["east"] = offline
	case len(s.running) == 1:
		global["east"] = unknown // b is silent
	}
	for _, name := range []string{"a", "b"} {
		status := online
		if s.running[name] == nil {
			status = offline
		}
		for _, id := range []string{"Dataplane-" + name, "ZoneIngress-" + name} {
			zone[id], global["east//"+id] = status, status
			if global["east"] != online {
				global["east//"+id] = unknown
			}
		}
	}
	return zone, global
}

// await waits for what is expected, and fails if a node that should not be online
// still is after the deadline.
func (s *story) await(deadline time.Time) {
	s.t.Helper()
	zone, global := s.expected()
	testrig.Eventually(s.t, func() (problem string) {
		for tracker, want := range map[*presence.Tracker]statuses{s.zone: zone, s.global: global} {
			late := time.Since(deadline)
			got := statusesOf(tracker.List())
			for name, status := range got {
				if status == online && want[name] != online && late > 0 {
					s.t.Fatalf("%s is still online %v after the bound", name, late)
				}
			}
			problem += cmp.Diff(want, got)
		}
		return problem
	})
}
