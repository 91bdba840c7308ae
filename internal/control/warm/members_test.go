package warm

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

func TestPagesFollowChanges(t *testing.T) {
	random, held, want := rand.New(rand.NewPCG(1, 0)), new(Members[int]), map[string]*Member[int]{}
	for step := range 200 {
		changes, from, removals := map[string]*Member[int]{}, random.IntN(4000), random.IntN(11)
		for i := range []int{1, 1, 30, 1500}[step%4] {
			name := strconv.Itoa(10_000 + (from+i)%4000)
			changes[name] = &Member[int]{Name: name}
			want[name] = changes[name]
			if random.IntN(10) < removals {
				changes[name] = nil
				delete(want, name)
			}
		}
		before := held.Pages
		held = &Members[int]{Pages: held.with(changes)}
		if !slices.EqualFunc(slices.Collect(held.All()), slices.Sorted(maps.Keys(want)), func(m *Member[int], name string) bool { return m == want[name] }) {
			t.Fatalf("step %d: wrong members", step)
		}
		for name, m := range changes {
			if held.find(name) != m {
				t.Fatalf("step %d: did not find %s as it is", step, name)
			}
		}
		made := 0
		for i, p := range held.Pages {
			if len(p.List) > maxPage || len(p.List) < minPage && i < len(held.Pages)-1 {
				t.Fatalf("step %d: page %d has %d members", step, i, len(p.List))
			}
			if !slices.Contains(before, p) {
				made++
			}
		}
		if len(changes) == 1 && made > 2 {
			t.Fatalf("step %d: one change made %d pages", step, made)
		}
	}
}
