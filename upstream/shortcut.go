package upstream

import (
	"math"
	"math/bits"

	"github.com/hearth/hearth/upstream/internal/lb"
)

// shortcut is all that a pick needs where there is only a host to choose. The general way would cost as much again.
type shortcut struct {
	lb.Shortcut[*Host]
	version *Version
	inverse uint64 // 2^64 / len(Cycle), rounded up
}

// nextInTurn takes the remainder of the turn by two multiplications, which cost half as much as a division.
func (s *shortcut) nextInTurn() *Host {
	i, _ := bits.Mul64(s.inverse*uint64(s.Turns.Add(1)-1), uint64(len(s.Cycle)))
	return s.Cycle[i]
}

// offerShortcut opens or closes the short way for the serving version. Call it on the loop.
func (v *Version) offerShortcut() {
	var s *shortcut
	if v.balancer != nil && v.picked.Load() && v.drops.Load() == 0 {
		if short, ok := v.balancer.Shortcut(); ok {
			s = &shortcut{short, v, math.MaxUint64/uint64(max(len(short.Cycle), 1)) + 1}
		}
	}
	v.cluster.shortcut.Store(s)
}
