package initmgr

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"
)

// Status describes a pending entry.
type Status struct {
	Key
	Phase    Phase
	Since    time.Time    // when the name became pending
	Started  bool         // false while it waits for its phase
	Blocking bool         // it holds up start-up
	Waits    []WaitStatus // those not yet satisfied
}

// WaitStatus describes a wait that is open, or that gave up.
type WaitStatus struct {
	Wait
	Since    time.Time
	Deadline time.Time // zero for never
	GaveUp   bool
	Err      error // why it gave up, or the last error while it is open; may be nil
}

func (e *entry) status() Status {
	s := Status{Key: e.key, Phase: e.phase, Since: e.since, Started: e.started, Blocking: e.role != free}
	type sameness struct {
		Wait
		gaveUp bool
	}
	listed := map[sameness]bool{} // a thousand chains may wait for one route table
	for _, w := range e.waits {
		if id := (sameness{w.Wait, w.state == failed}); w.state != resolved && !listed[id] {
			listed[id] = true
			s.Waits = append(s.Waits, WaitStatus{w.Wait, w.since, w.deadline, w.state == failed, w.err})
		}
	}
	return s
}

// Pending lists every entry, by phase, kind and name.
func (m *Manager) Pending() []Status {
	list := make([]Status, 0, len(m.entries))
	for _, e := range m.entries {
		list = append(list, e.status())
	}
	return sorted(list)
}

// FirstPending is the first n of [Manager.Pending]. It takes one pass over the others.
func (m *Manager) FirstPending(n int) []Status {
	var list []Status
	for _, e := range m.entries {
		if i, _ := slices.BinarySearchFunc(list, Status{Key: e.key, Phase: e.phase}, compareStatus); i < n {
			list = slices.Insert(list[:min(len(list), n-1)], i, e.status())
		}
	}
	return list
}

// TimedOut lists the entries that start-up stopped waiting for, as they were at that moment. A name stays listed until
// it is removed.
func (m *Manager) TimedOut() []Status {
	return sorted(slices.Collect(maps.Values(m.timedOut)))
}

// sorted uses package sort, since [slices.SortFunc] would be compiled anew for this type.
func sorted(list []Status) []Status {
	sort.Slice(list, func(i, j int) bool { return compareStatus(list[i], list[j]) < 0 })
	return list
}

func compareStatus(a, b Status) int {
	return cmp.Or(cmp.Compare(a.Phase, b.Phase), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
}

// String gives the kind, then the name in quotes if there is one.
func (k Key) String() string {
	if k.Name == "" {
		return k.Kind
	}
	return k.Kind + " " + strconv.Quote(k.Name)
}

// String says in one line what is pending, for what it waits, since when, and the last error.
func (s Status) String() string {
	if !s.Started {
		return s.Key.String() + " waits for the phase of " + s.Phase.String() + " since " + clockTime(s.Since)
	}
	waits := make([]string, len(s.Waits))
	for i, w := range s.Waits {
		waits[i] = " " + w.String()
	}
	return s.Key.String() + strings.Join(waits, ";")
}

// String is the end of a sentence whose subject is the entry.
func (w WaitStatus) String() string {
	what := Key{w.Kind, w.Name}.String()
	text := "waits for " + what + " since " + clockTime(w.Since)
	switch {
	case w.GaveUp:
		return "gave up on " + what + ", awaited since " + clockTime(w.Since) + ": " + w.Err.Error()
	case w.Deadline.IsZero():
		text += ", with no timeout"
	default:
		text += ", until " + clockTime(w.Deadline)
	}
	if w.Err != nil {
		text += " (last error: " + w.Err.Error() + ")"
	}
	return text
}

func clockTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }
