package main

import "slices"

// maxVisits is how often a run measures each group that it revisits.
const maxVisits = 5

// revisited names the groups that lie near their targets, and whose ratios follow the state of a shared machine: how far
// apart its cores lie, and what a page fault costs. Such a state lasts for many seconds, so samples in a row would all tell of
// the same one.
var revisited = []string{"load", "wide", "pick", "roundtrip"}

// visit is one measuring of a group.
type visit struct {
	group
	again bool // its samples join those of the group's first
}

// schedule lists the groups in their order, and spreads the further visits of each revisited one over those that follow it.
func schedule(groups []group, visits int) []visit {
	after := make([][]visit, len(groups))
	for i, g := range groups {
		for n := 1; n < visits && slices.Contains(revisited, g.name); n++ {
			at := i + n*(len(groups)-1-i)/(visits-1)
			after[at] = append(after[at], visit{g, true})
		}
	}
	var all []visit
	for i, g := range groups {
		all = append(append(all, visit{g, false}), after[i]...)
	}
	return all
}
