package policy

import (
	"math/rand/v2"

	randomv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/random/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/extension"
)

// Random builds the policy that picks uniformly. It ignores weights, as Envoy does.
func Random(x extension.Context, r config.Report) extension.Balancing {
	var m randomv3.Random
	r.Unpack(x.Config, &m)
	return extension.Balancing{Algorithm: random{}, Locality: m.GetLocalityLbConfig()}
}

type random struct{}

func (random) NewPicker(o extension.Offer) extension.Picker { return anyOf(o.Hosts.Len()) }

type anyOf int

func (n anyOf) Pick(extension.Request) int { return rand.IntN(int(n)) }
