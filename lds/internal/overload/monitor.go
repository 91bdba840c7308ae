package overload

import (
	"fmt"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"strings"
	"time"
)

// monitor measures one resource. Once it is built it belongs to [Manager.Run].
type monitor struct {
	name     string
	measure  func(Hooks) (pressure float64, err error) // nil for a kind that Hearth lacks
	lowest   float64                                   // the least pressure at which a trigger reacts
	pressure float64                                   // the last that could be measured
	failing  bool
}

func (m *monitor) refresh(h Hooks) {
	pressure, err := m.measure(h)
	if err != nil && !m.failing {
		h.Log.Warn("an overload monitor cannot measure, and keeps its last value", "monitor", m.name, "error", err)
	}
	m.failing = err != nil
	if err != nil {
		h.Stats.Counter("overload.{envoy_overload_resource}.failed_updates", m.name).Add(1)
		return
	}
	m.pressure = pressure
	h.Stats.Gauge("overload.{envoy_overload_resource}.pressure", m.name).Store(int64(100 * pressure))
}

// collectionShare keeps the collections that the heap monitor forces to about a tenth of the time.
const collectionShare = 10

// measureHeap counts garbage only while that does not matter. Otherwise it collects first, or garbage would turn clients
// away; and since a server without clients allocates nothing, it would go on doing so.
func (m *monitor) measureHeap(limit uint64) func(Hooks) (float64, error) {
	var notBefore time.Time
	return func(Hooks) (float64, error) {
		pressure, began := heapSize()/float64(limit), time.Now()
		if pressure < m.lowest {
			return pressure, nil
		}
		if began.Before(notBefore) {
			return min(pressure, m.pressure), nil
		}
		debug.FreeOSMemory()
		notBefore = began.Add(collectionShare * time.Since(began))
		return heapSize() / float64(limit), nil
	}
}

func heapSize() float64 {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return float64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}

// readPressure reads the file of an injected resource.
func readPressure(path string) (float64, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	pressure, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	if inRange := pressure >= 0 && pressure <= 1; err != nil || !inRange {
		return 0, fmt.Errorf("%s does not hold a number from 0 to 1", path)
	}
	return pressure, nil
}
