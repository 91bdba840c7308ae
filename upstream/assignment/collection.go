package assignment

import (
	"fmt"
	"math"
	"unsafe"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"

	"github.com/hearth/hearth/config"
)

// Collection names the endpoints of a group that come one by one, over LEDS.
type Collection struct {
	Group  int // its index
	Name   string
	Source *corev3.ConfigSource
}

// DecodeEndpoint reads an LbEndpoint that came over LEDS. The result may point into wire, which must never change.
func DecodeEndpoint(wire []byte, r config.Report) Endpoint {
	e := Endpoint{Weight: 1}
	if len(wire) >= smallestEndpoint && e.read(unsafe.String(unsafe.SliceData(wire), len(wire))) {
		return e
	}
	m := new(endpointv3.LbEndpoint)
	if !r.Decode(wire, m) {
		return Endpoint{}
	}
	return endpointOf(m, false, r)
}

// Part is endpoints that follow each other in one group. A cluster does no work for a part that it already has, so a part
// serves the fillings of one assignment only. Nobody may change it.
type Part struct {
	Group     int // its index
	Endpoints []Endpoint
	weight    uint64 // of all of them
}

// NewPart keeps the endpoints.
func NewPart(group int, endpoints []Endpoint) *Part {
	p := &Part{Group: group, Endpoints: endpoints}
	for i := range endpoints {
		p.weight += uint64(endpoints[i].Weight)
	}
	return p
}

// Filled returns a copy whose endpoints are those of the parts, or else what is wrong with the whole. The parts are in the order
// of their groups, and include the endpoints that those list themselves. Read the result with [Assignment.All].
func (a *Assignment) Filled(parts []*Part) (*Assignment, error) {
	filled := &Assignment{Name: a.Name, Groups: a.Groups, Policy: a.Policy, parts: &parts}
	weights := make([]uint64, len(a.Groups))
	for _, p := range parts {
		weights[p.Group] += p.weight
		if weights[p.Group] > math.MaxUint32 {
			return nil, fmt.Errorf("endpoints[%d]: the weights of the locality add up to more than %d", p.Group, uint32(math.MaxUint32))
		}
	}
	return filled, checkCounts(len(filled.Groups), filled.Len())
}

// Parts returns those that the assignment was filled with, or nil.
func (a *Assignment) Parts() []*Part {
	if a.parts == nil {
		return nil
	}
	return *a.parts
}
