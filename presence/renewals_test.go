package presence_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/presence"
)

func TestSessionThatTheStoreKeepsIsNotBelieved(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := openBolt(t)
		owner, reading := leased(store), leased(store)
		connect(t, track(t, owner, presence.Options{}), newNode("dp", "", ""))
		reader := track(t, reading, presence.Options{})
		wantStatuses(t, reader, statuses{"dp": online})
		watchFor(t, reader, offline)

		reading.seeDie(owner)
		time.Sleep(5900 * time.Millisecond)
		reading.deaf.Store(true) // so what it last read serves for as long as it may
		time.Sleep(defaultBound - 5900*time.Millisecond)
		stop := watchFor(t, reader, online)
		reading.deaf.Store(false)
		wantStatuses(t, reader, statuses{"dp": unknown})
		stop()

		reading.died.Clear()
		wantStatuses(t, reader, statuses{"dp": online})
	})
}

// The instance of a node dies. Then those that carry the news die with it, each
// after the same time.
func TestImportedNodeLeavesOnlineWithinOneLease(t *testing.T) {
	for _, next := range []string{"exporter", "importer", "both"} {
		for gap := time.Second; gap < defaultBound; gap += 1200 * time.Millisecond {
			t.Run(fmt.Sprint(next, " after ", gap), func(t *testing.T) {
				bubble.Test(t, func(t *testing.T) {
					zone, global := openBolt(t), openBolt(t)
					owner, exporting, importing, reading := leased(zone), leased(zone), leased(global), leased(global)
					connect(t, track(t, owner, presence.Options{}), newNode("dp", "", ""))
					w := export(t, track(t, exporting, presence.Options{}), track(t, importing, presence.Options{}), east)
					reader := track(t, reading, presence.Options{})
					wantStatuses(t, reader, statuses{"east": online, "east//dp": online})

					var told presence.Status
					watched := make(chan presence.Status, 100)
					go func() {
						for e := range reader.Watch(t.Context()) {
							if e.Node.ID == "dp" {
								watched <- e.Node.Status
							}
						}
					}()
					exporting.seeDie(owner)
					if next != "importer" {
						time.AfterFunc(gap, func() { w.hold.Store(int64(time.Hour)) })
					}
					if after, dies := map[string]time.Duration{"importer": gap, "both": gap + time.Second}[next]; dies {
						time.AfterFunc(after, func() {
							importing.refuse.Store(true)
							reading.seeDie(importing)
						})
					}
					time.Sleep(defaultBound)
					for len(watched) > 0 {
						told = <-watched
					}
					if n, _ := reader.Lookup(presence.Key{Zone: "east", ID: "dp"}); n.Status != unknown || told != unknown {
						t.Errorf("one lease after its instance died, the node is %s, and a watcher has it %s", n.Status, told)
					}
					settle()
				})
			})
		}
	}
}
