package extension

import "sort"

// Hosts is a list of hosts that never changes. A long one shares most of its memory with the list before it.
type Hosts struct {
	first []Host
	whole *joined // nil if there are no others
}

// joined is lists that are laid end to end.
type joined struct {
	lists [][]Host
	ends  []int // by list, the index after its last host
}

// HostsOf lays lists end to end. It keeps them, so they must not change. A test of a policy makes its [Offer] with it.
func HostsOf(lists ...[]Host) Hosts {
	switch len(lists) {
	case 0:
		return Hosts{}
	case 1:
		return Hosts{first: lists[0]}
	}
	whole, end := &joined{make([][]Host, len(lists)), make([]int, len(lists))}, 0
	for i, list := range lists {
		end += len(list)
		whole.lists[i], whole.ends[i] = list, end
	}
	return Hosts{lists[0], whole}
}

// Len returns the number of hosts.
func (h *Hosts) Len() int {
	if h.whole == nil {
		return len(h.first)
	}
	return h.whole.ends[len(h.whole.ends)-1]
}

// At returns the host with an index from 0 to Len-1.
func (h *Hosts) At(i int) Host {
	if i < len(h.first) {
		return h.first[i]
	}
	return h.whole.at(i)
}

func (j *joined) at(i int) Host {
	n := sort.SearchInts(j.ends, i+1)
	return j.lists[n][i-j.ends[n]+len(j.lists[n])]
}
