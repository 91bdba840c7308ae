package policy

import (
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	_ "github.com/envoyproxy/go-control-plane/contrib/envoy/extensions/filters/http/peak_ewma/v3alpha" // a bootstrap may name it
	peakewmav3 "github.com/envoyproxy/go-control-plane/contrib/envoy/extensions/load_balancing_policies/peak_ewma/v3alpha"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/extension"
)

// PeakEWMA builds the policy that takes the cheaper of two random hosts, by latency times load.
func PeakEWMA(x extension.Context, r config.Report) extension.Balancing {
	var m peakewmav3.PeakEwma
	r.Unpack(x.Config, &m)
	a := peakEWMA{r.Duration("decay_time", m.GetDecayTime(), 10*time.Second), r.Duration("default_rtt", m.GetDefaultRtt(), 10*time.Millisecond)}
	if a.decay == 0 {
		r.Invalid("decay_time", "must be above zero")
	}
	return extension.Balancing{Algorithm: a}
}

type peakEWMA struct{ decay, unmeasured time.Duration }

// latency is a host's moving average, which a slower result replaces at once.
type latency struct {
	mu    sync.Mutex    // held to change both
	nanos atomic.Uint64 // the bits of a float64
	at    atomic.Int64  // of the last result, in Unix nanoseconds; 0 before the first
}

// kept returns the share of the average that still counts.
func (a peakEWMA) kept(l *latency, now int64) float64 {
	return math.Exp(-float64(max(now-l.at.Load(), 0)) / float64(a.decay))
}

// Observe never lets a failure lower the average, or a host that fails fast would draw traffic.
func (a peakEWMA) Observe(h extension.Host, o extension.Outcome) {
	l, now := extension.StateOf[latency](h), time.Now().UnixNano()
	l.mu.Lock()
	defer l.mu.Unlock()
	average, sample := math.Float64frombits(l.nanos.Load()), float64(o.Latency)
	if o.Failed {
		sample = max(sample, average, float64(a.unmeasured))
	}
	if sample < average {
		sample += (average - sample) * a.kept(l, now)
	}
	l.nanos.Store(math.Float64bits(sample))
	l.at.Store(now)
}

func (a peakEWMA) NewPicker(o extension.Offer) extension.Picker {
	if o.Hosts.Len() == 1 {
		return only{}
	}
	return &cheaper{a, o.Hosts, statesOf[latency](o), weightsOf(o)}
}

type cheaper struct {
	peakEWMA
	hosts     extension.Hosts
	latencies []*latency
	weights   []float64
}

func (p *cheaper) Pick(req extension.Request) int {
	i, j := rand.IntN(p.hosts.Len()), rand.IntN(p.hosts.Len()-1)
	if j >= i {
		j++
	}
	if req.Refused > 0 { // the cheaper of only two would always be the same
		return i
	}
	if now := time.Now().UnixNano(); p.cost(j, now) < p.cost(i, now) {
		return j
	}
	return i
}

// cost lets the average of an idle host fade, so that one that was slow is tried again. A new host is tried at once. A host
// with requests under way keeps its average, since it may have hung.
func (p *cheaper) cost(i int, now int64) float64 {
	l, active := p.latencies[i], float64(p.hosts.At(i).ActiveRequests())
	average := math.Float64frombits(l.nanos.Load())
	switch {
	case active == 0:
		average *= p.kept(l, now)
	case l.at.Load() == 0:
		average = float64(p.unmeasured)
	}
	return (average + 1) * (active + 1) / p.weights[i]
}
