package policy

import (
	"slices"
	"sync"
	"testing"

	"github.com/hearth/hearth/upstream/extension"
)

// The C++ standard requires this of std::mt19937.
func TestTwister(t *testing.T) {
	var random twister
	random.seed(5489)
	for range 9999 {
		random.next()
	}
	if got := random.next(); got != 4123659995 {
		t.Errorf("output 10,000 is %d", got)
	}
}

type busyHost struct {
	extension.Host
	active int64
}

func (h busyHost) ActiveRequests() int64 { return h.active }

// The figures are from Envoy's test/extensions/load_balancing_policies/common/bounded_load_hlb_test.cc, at a9ab105b.
func TestVectors_BoundedLoad(t *testing.T) {
	for _, c := range []struct {
		hash              uint64
		order, overloaded []uint32
		first, want       uint32
	}{
		{2, []uint32{2, 1, 0, 4, 3}, []uint32{2}, 2, 1},
		{2, []uint32{2, 1, 0, 4, 3}, []uint32{0, 1, 2}, 2, 4},
		{6, []uint32{4, 0, 2, 3, 1}, []uint32{3}, 3, 4},
	} {
		p, picker := &probe{order: make([]uint32, len(c.order))}, &hashPicker{probes: new(sync.Pool), balanceFactor: 100}
		hosts := make([]extension.Host, len(c.order))
		picker.hosts = extension.HostsOf(hosts)
		p.start(c.hash)
		for step := range c.order {
			p.next(step)
			hosts[step], picker.weights = busyHost{}, append(picker.weights, 1/float64(len(c.order)))
		}
		for _, i := range c.overloaded {
			hosts[i] = busyHost{active: 100}
		}
		if got := picker.withinBound(c.first, c.hash, 100*int64(len(c.overloaded))); got != c.want || !slices.Equal(p.order, c.order) {
			t.Errorf("%+v: got host %d, in the order %v", c, got, p.order)
		}
	}
}
