package warm

import (
	"testing"

	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/source"
)

func TestTouchTakesNoLockAndAllocatesNothing(t *testing.T) {
	stopped := loop.New()
	stopped.Close() // so that nothing is subscribed to
	d := newDemands(&Env{Loop: stopped}, "cluster", "CDS", nil)
	n, err := d.find(source.ADS(), "web", DemandTimeout)
	if err != nil {
		t.Fatal(err)
	}
	n.used.Store(false)

	d.mu.Lock()
	defer d.mu.Unlock()
	allocations := testing.AllocsPerRun(10, func() {
		d.Touch(n.name)
		d.Touch(d.kind) // a name that nobody asked for
	})
	if allocations != 0 || !n.used.Load() {
		t.Errorf("%v allocations, and used is %v; want none, and true", allocations, n.used.Load())
	}
}
