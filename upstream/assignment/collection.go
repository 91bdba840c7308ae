package assignment

import (
	"slices"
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
	return endpointOf(m, RejectNames, r)
}

// Filled returns a copy in which the group of each collection has the endpoints that get returns for its index, or else what
// is wrong with the whole.
func (a *Assignment) Filled(get func(collection int) []Endpoint) (*Assignment, error) {
	filled := &Assignment{Name: a.Name, Groups: slices.Clone(a.Groups), Policy: a.Policy}
	for i, c := range a.Collections {
		filled.Groups[c.Group].Endpoints = get(i)
	}
	r := config.NewReport()
	r.Fail("", checkCounts(len(filled.Groups), filled.Len()))
	filled.checkWeights(r)
	return filled, r.Err()
}
