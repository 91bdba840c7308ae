// Package policy has Envoy's balancing policies, as extensions. Each reads its typed configuration or, when lb_policy
// chose it, the cluster's older fields.
package policy

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/extension"
)

// tunable is a number that a runtime key may override.
type tunable struct {
	runtime *config.Runtime
	key     string
	value   float64
}

func newTunable(m *corev3.RuntimeDouble, unset float64, r config.Report) tunable {
	if m == nil {
		return tunable{value: unset}
	}
	return tunable{r.Runtime(), m.GetRuntimeKey(), m.GetDefaultValue()}
}

func (t tunable) load() float64 { return t.runtime.Float(t.key, t.value) }

func statesOf[T any](o extension.Offer) []*T {
	states := make([]*T, o.Hosts.Len())
	for i := range states {
		states[i] = extension.StateOf[T](o.Hosts.At(i))
	}
	return states
}

func weightsOf(o extension.Offer) []float64 {
	weights := make([]float64, o.Hosts.Len())
	for i, c := range o.Candidates {
		weights[i] = c.Weight
	}
	return weights
}

// only is the picker of a list of one host.
type only struct{}

func (only) Pick(extension.Request) int { return 0 }
