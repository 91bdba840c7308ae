package presence_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/presence"
)

// After any mix of streams, faults and crashes, every instance comes to show
// exactly the nodes with an open stream on a live instance as online.
func TestRandomHistoriesConverge(t *testing.T) {
	type stream struct {
		node     string
		instance int
		close    func()
	}
	for seed := range uint64(15) {
		bubble.Test(t, func(t *testing.T) {
			rng, store := rand.New(rand.NewPCG(seed, 0)), openBolt(t)
			var links [3]*link
			var trackers [3]*presence.Tracker
			start := func(i int) {
				links[i] = &link{Store: store}
				trackers[i] = track(t, links[i], presence.Options{History: 2})
			}
			for i := range links {
				start(i)
			}
			open := map[int]stream{}
			for step := range 60 {
				time.Sleep(time.Duration(rng.IntN(4)) * time.Duration(rng.IntN(200)) * time.Millisecond)
				synctest.Wait()
				switch i := rng.IntN(len(links)); rng.IntN(12) {
				case 0, 1, 2:
					id := fmt.Sprint("node", rng.IntN(10))
					open[step] = stream{id, i, connect(t, trackers[i], newNode(id, "", ""))}
				case 3:
					links[i].refuse.Store(!links[i].refuse.Load())
				case 4:
					links[i].loseAnswer.Store(!links[i].loseAnswer.Load())
				case 5:
					links[i].expire(t)
				case 6: // a crash: nothing more is written
					links[i].refuse.Store(true)
					links[i].expire(t)
					for key, s := range open {
						if s.instance == i {
							delete(open, key)
						}
					}
					start(i)
				default:
					if key := step - rng.IntN(8); open[key].close != nil {
						open[key].close()
						delete(open, key)
					}
				}
			}
			for _, l := range links {
				l.refuse.Store(false)
				l.loseAnswer.Store(false)
			}
			settle()
			want := statuses{}
			for _, n := range trackers[0].List() {
				want[n.ID] = offline
			}
			for _, s := range open {
				want[s.node] = online
			}
			t.Logf("seed %d", seed)
			for _, tracker := range trackers {
				wantStatuses(t, tracker, want)
			}
		})
	}
}
