package upstream

import (
	"slices"

	"github.com/hearth/hearth/upstream/assignment"
)

// roster finds the members of one list by their identities, each at most once.
//
// The next list is mostly in the same order. So a roster first tries the member after the last that it found, then reads the
// whole list, and builds an index only if it has to do that often.
type roster struct {
	set     *balanced
	members []member
	taken   []bool // by member

	cursor, scans int
	strangers     []assignment.Address // those that a scan did not find

	first map[assignment.Address]int // by identity: the first member not taken, or claimed
	next  []int                      // by member: the next of its identity, or claimed
}

// What a roster returns in place of an index.
const (
	nobody  = -1
	claimed = -2
)

const maxScans = 16

func (b *balanced) newRoster(members []member) roster {
	return roster{set: b, members: members, taken: make([]bool, len(members))}
}

// identify returns what makes two endpoints the same host.
func (b *balanced) identify(e *assignment.Endpoint) assignment.Address {
	if b.watcher != nil && !b.watcher.logical.IsZero() {
		return b.watcher.logical
	}
	return e.Address
}

func (r *roster) identity(i int) assignment.Address { return r.set.identify(r.members[i].Endpoint) }

// claim returns the index of a member that has the identity. If none is left it returns nobody the first time that the identity
// is asked for, and claimed after that.
func (r *roster) claim(id assignment.Address) int {
	i := r.cursor
	switch {
	case r.first != nil:
		i = r.lookUp(id)
	case i < len(r.members) && !r.taken[i] && r.identity(i) == id:
	case r.scans < maxScans:
		i = r.scan(id)
	default:
		r.index()
		i = r.lookUp(id)
	}
	if i >= 0 {
		r.taken[i], r.cursor = true, i+1
	}
	return i
}

func (r *roster) scan(id assignment.Address) int {
	r.scans++
	asked := slices.Contains(r.strangers, id)
	for i := range r.members {
		if r.identity(i) != id {
			continue
		}
		if !r.taken[i] {
			return i
		}
		asked = true
	}
	if asked {
		return claimed
	}
	r.strangers = append(r.strangers, id)
	return nobody
}

func (r *roster) index() {
	r.first, r.next = make(map[assignment.Address]int, len(r.members)), make([]int, len(r.members))
	for _, id := range r.strangers {
		r.first[id] = claimed
	}
	for i := len(r.members) - 1; i >= 0; i-- {
		id := r.identity(i)
		later, repeated := r.first[id]
		if !repeated {
			later = claimed
		}
		if r.taken[i] {
			r.first[id] = later
		} else {
			r.first[id], r.next[i] = i, later
		}
	}
}

func (r *roster) lookUp(id assignment.Address) int {
	i, known := r.first[id]
	switch {
	case !known:
		r.first[id] = claimed
		return nobody
	case i != claimed:
		r.first[id] = r.next[i]
	}
	return i
}
