package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// minGarbage is how much the heap may grow between two collections, however little of it is live. Under Go's own rule a
// small proxy collects after every few hundred requests, which takes a tenth of its time.
const minGarbage = 24 << 20

// paceCollector keeps to minGarbage from now on, unless the operator has set GOGC.
func paceCollector() {
	if os.Getenv("GOGC") == "" {
		afterCollection(setPace)
	}
}

func afterCollection(f func()) {
	runtime.AddCleanup(new(*byte), func(f func()) { f() }, f)
}

func setPace() {
	const smallestHeap = 4 << 20 // Go scales this by the percentage too
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(int(max(100, 100*minGarbage/max(live[0].Value.Uint64(), smallestHeap))))
	afterCollection(setPace)
}
