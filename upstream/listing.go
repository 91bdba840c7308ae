package upstream

import (
	"net/netip"
	"sync/atomic"

	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/lb"
)

// member is a host as the balancer sees it. A published member never changes.
type member = lb.Member[*Host]

type block = lb.Block[*Host]

// listing is a set's members at one update. They are one block, unless the assignment comes in parts. Then each part has its
// own, which later listings share for as long as the part stays, and a last one has the hosts that linger.
type listing struct {
	blocks    []*block
	flat      atomic.Pointer[[]member]                   // of several blocks; nil until asked for
	byAddress atomic.Pointer[map[netip.AddrPort]*member] // nil until a request names a host
	parts     *partIndex                                 // nil without parts; owned by the loop
}

// partIndex is what lets a change of some parts leave the others alone.
type partIndex struct {
	// By block, the part whose endpoints are exactly its members. It is nil if the block depends on other parts too, since it
	// has lingering hosts or an address that is listed twice.
	sources   []*assignment.Part
	addresses map[assignment.Address]struct{} // of all members; it passes from listing to listing
}

// members may take a step for each member, once. A nil listing has none.
func (l *listing) members() []member {
	switch {
	case l == nil:
		return nil
	case len(l.blocks) == 1:
		return l.blocks[0].Members
	}
	return *ensure(&l.flat, func() *[]member { return new(lb.Flatten(l.blocks)) })
}

func (l *listing) size() (n int) {
	if l != nil {
		for _, b := range l.blocks {
			n += len(b.Members)
		}
	}
	return n
}

// memberAt builds its index on the first call.
func (l *listing) memberAt(address netip.AddrPort) *member {
	if l == nil {
		return nil
	}
	index := ensure(&l.byAddress, func() *map[netip.AddrPort]*member {
		members := l.members()
		index := make(map[netip.AddrPort]*member, len(members))
		for i, m := range members {
			if a := m.Endpoint.Address; !a.IsUnix() && !a.IsName() {
				index[a.AddrPort()] = &members[i]
			}
		}
		return &index
	})
	return (*index)[address]
}

// share puts into blocks, by part, those of the listing that still stand. It returns the members of the others.
func (l *listing) share(parts []*assignment.Part, blocks []*block) (others []member) {
	places := make(map[*assignment.Part]int, len(parts))
	for i, p := range parts {
		places[p] = i
	}
	for i, b := range l.blocks {
		if place, stays := places[l.parts.sources[i]]; stays {
			blocks[place] = b
		} else {
			others = append(others, b.Members...)
		}
	}
	return others
}
