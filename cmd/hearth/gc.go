package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// minGarbage is how much the heap may grow between two collections, however little of it is live. Under Go's own rule a
	// small proxy collects after every few hundred requests, which takes a tenth of its time.
	minGarbage = 24 << 20
	// smallHeapCeiling is more than a heap reaches at that pace, which ends when minGarbage is live.
	smallHeapCeiling = 3 * minGarbage
)

// paceCollector keeps to minGarbage from now on, unless the operator has set GOGC.
func paceCollector() {
	if os.Getenv("GOGC") == "" {
		paceAfterCollections(debug.SetMemoryLimit(-1))
	}
}

// paceAfterCollections uses a finalizer. A cleanup waits with a processor, and is lost if GOMAXPROCS falls meanwhile, which
// would leave the ceiling in place for good.
func paceAfterCollections(operatorLimit int64) {
	runtime.SetFinalizer(new(*byte), func(**byte) {
		setPace(memory("/gc/heap/live:bytes"), operatorLimit)
		paceAfterCollections(operatorLimit)
	})
}

// setPace suits the collector to a live heap. The next call comes only once a collection has been swept, which is late in a
// busy process. A burst would meanwhile grow the heap by a percentage that was meant for a small one, so that has a ceiling.
func setPace(live, limit int64) {
	const smallestHeap = 4 << 20 // Go scales this by the percentage too
	percent := max(100, 100*minGarbage/max(live, smallestHeap))
	if percent > 100 {
		const class = "/memory/classes/"
		besidesHeap := memory(class+"total:bytes", class+"heap/objects:bytes", class+"heap/free:bytes", class+"heap/released:bytes")
		held := memory(class+"total:bytes", class+"heap/released:bytes") // more, for a while, after a large heap has shrunk
		limit = min(limit, max(besidesHeap+smallHeapCeiling, held))
	}
	debug.SetMemoryLimit(limit)
	debug.SetGCPercent(int(percent))
}

// memory returns one of the runtime's figures, less some others of the same moment.
func memory(name string, less ...string) int64 {
	samples := []metrics.Sample{{Name: name}}
	for _, other := range less {
		samples = append(samples, metrics.Sample{Name: other})
	}
	metrics.Read(samples)
	n := samples[0].Value.Uint64()
	for _, s := range samples[1:] {
		n -= s.Value.Uint64()
	}
	return int64(n)
}
