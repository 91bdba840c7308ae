package main

import (
	"math"
	"runtime"
	"runtime/debug"
	"testing"
)

func keepCollectorSettings(t *testing.T) {
	percent, limit := debug.SetGCPercent(100), debug.SetMemoryLimit(-1)
	t.Cleanup(func() {
		debug.SetGCPercent(percent)
		debug.SetMemoryLimit(limit)
	})
}

func TestPaceOfASmallHeapDoesNotMultiplyABurst(t *testing.T) {
	keepCollectorSettings(t)
	debug.FreeOSMemory()
	setPace(0, math.MaxInt64)
	if goal := memory("/gc/heap/goal:bytes"); goal < minGarbage {
		t.Errorf("a small heap may grow to %d MiB, want at least %d", goal>>20, minGarbage>>20)
	}
	burst := make([]byte, 2*minGarbage)
	runtime.GC()
	if live, goal := memory("/gc/heap/live:bytes"), memory("/gc/heap/goal:bytes"); goal > 2*live {
		t.Errorf("with %d MiB live, the heap may grow to %d MiB", live>>20, goal>>20)
	}
	runtime.KeepAlive(burst)
}

func TestPaceLeavesTheOperatorsLimit(t *testing.T) {
	keepCollectorSettings(t)
	for _, c := range []struct{ live, limit int64 }{{0, smallHeapCeiling}, {minGarbage, 1 << 30}, {minGarbage, math.MaxInt64}} {
		setPace(c.live, c.limit)
		if got := debug.SetMemoryLimit(-1); got != c.limit {
			t.Errorf("with %d bytes live, the memory limit is %d, want %d", c.live, got, c.limit)
		}
	}
}
