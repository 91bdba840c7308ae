package sim

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

var (
	histories = flag.Uint64("histories", 1000, "how many histories to simulate; -short takes a fifth of them")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first history")
	scripts   = flag.String("scripts", "testdata/*.txt", "the scripts to replay")
	trace     = flag.Bool("trace", false, "print each script before it runs, to find one that crashes the process")
)

// situations must each come up in at least one history in a hundred, or the generator has lost its edge.
var situations = []string{
	"arrival after the timeout", "checked host outlives an update", "deadline inherited by a replacement", "exact to the end",
	"failed lookup while warming", "grace ended by a fresh assignment", "grace ran out", "held resource used at once",
	"late join", "late name left behind", "move between primary and secondary", "rejection that keeps a good version",
	"removal of a resource in use", "removal while disconnected", "removal while warming", "repeat while warming",
	"replacement that holds up start-up", "replacement while warming", "responses in a rush", "revert to the active version",
	"start timeout", "timeout that leaves the old version serving", "wait ended by a rejection or removal",
	"wait for health checks", "wait timed out",
	"lack closes a serving listener", "lack in a route table", "overdue guard closes a serving listener", "update of a closed listener",
	"rejected version asks for what it names", "lack closes a serving cluster", "update of a closed cluster", "lack in a secret",
	"overdue guard closes a serving cluster", "kept client is cut", "draining client is cut", "client outlives its listener's version", "connection to a host is cut",
	"redirect to a closed listener", "redirect to a refused listener", "client that was passed through is cut",
}

func seeded(seed uint64) script { return generate(rand.New(rand.NewPCG(seed, 0)).IntN) }

// verify plays a script, and reports a failure with the shortest script that still fails.
func verify(t *testing.T, name string, s script) map[string]bool {
	if *trace {
		fmt.Printf("# %s\n%v", name, s)
	}
	seen, err := play(t, s)
	if err == nil {
		return seen
	}
	s = shrink(s, func(s script) bool {
		_, again := play(t, s)
		if again != nil {
			err = again
		}
		return again != nil
	})
	t.Errorf("%s: %v\nSave this as FILE, and replay it with -run TestScripts -scripts FILE:\n%v", name, err, s)
	return nil
}

func TestHistories(t *testing.T) {
	// The live heap is tiny, so by default collections would take half the time. A high percentage is no cure: about a
	// quarter of what the histories allocate outlasts one collection, so the heap would then grow with each.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(128 << 20))
	var (
		next   atomic.Uint64
		mu     sync.Mutex
		counts = map[string]uint64{}
	)
	passed := t.Run("workers", func(all *testing.T) {
		for range runtime.GOMAXPROCS(0) {
			all.Run("", func(t *testing.T) {
				t.Parallel()
				for i := next.Add(1); i <= *histories && !all.Failed(); i = next.Add(1) {
					seed := *firstSeed + i - 1
					seen := verify(t, fmt.Sprint("seed ", seed), seeded(seed))
					mu.Lock()
					for situation := range seen {
						counts[situation]++
					}
					mu.Unlock()
				}
			})
		}
	})
	if !passed {
		return
	}
	for _, situation := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%7d of %d: %s", counts[situation], *histories, situation)
	}
	for _, situation := range situations {
		if *histories >= 500 && counts[situation] < *histories/100 {
			t.Errorf("%q came up in only %d histories", situation, counts[situation])
		}
	}
}

func TestScripts(t *testing.T) {
	paths, err := filepath.Glob(*scripts)
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scripts match %s: %v", *scripts, err)
	}
	for _, path := range paths {
		s, err := parseScript(string(must(os.ReadFile(path))))
		if err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		if _, err := play(t, s); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestPrintedScriptsParseBack(t *testing.T) {
	for seed := range uint64(100) {
		want := seeded(seed)
		if got, err := parseScript(want.String()); err != nil || !slices.Equal(got, want) {
			t.Fatalf("%v\nwant:\n%vgot:\n%v", err, want, got)
		}
	}
}

// FuzzSimulation lets the fuzzer make the generator's choices, one for each byte.
func FuzzSimulation(f *testing.F) {
	for seed := range uint64(16) {
		var choices []byte
		random := rand.New(rand.NewPCG(seed, 1))
		generate(func(n int) int {
			choices = append(choices, byte(random.IntN(n)))
			return int(choices[len(choices)-1])
		})
		f.Add(choices)
	}
	f.Fuzz(func(t *testing.T, choices []byte) {
		verify(t, "fuzzed history", generate(func(n int) (choice int) {
			if len(choices) > 0 {
				choice, choices = int(choices[0])%n, choices[1:]
			}
			return choice
		}))
	})
}
