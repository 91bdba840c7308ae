package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"text/tabwriter"
)

// record counts what was done, and keeps the first failures. It is safe for concurrent use.
type record struct {
	mu       sync.Mutex
	counts   map[string]int
	failed   int
	failures []error
}

func (r *record) count(what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[what]++
}

func (r *record) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failed++
	if r.failed <= 10 {
		r.failures = append(r.failures, err)
	}
}

// report prints a column for each rig, once they have stopped.
func report(out io.Writer, rigs []*rig) {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	defer table.Flush()
	row := func(title string, cell func(*rig) string) {
		for _, r := range rigs {
			title += "\t" + cell(r)
		}
		fmt.Fprintln(table, title)
	}
	row("", func(r *rig) string { return r.name })
	all := map[string]int{}
	for _, r := range rigs {
		maps.Copy(all, r.counts)
	}
	for _, what := range slices.Sorted(maps.Keys(all)) {
		row(what, func(r *rig) string { return fmt.Sprint(r.counts[what]) })
	}
	row("failures", func(r *rig) string { return fmt.Sprint(r.failed) })
	row("live heap, KiB", func(r *rig) string { return fmt.Sprint(r.before.heap>>10, " -> ", r.after.heap>>10) })
	row("goroutines", func(r *rig) string { return fmt.Sprint(r.before.goroutines, " -> ", r.after.goroutines) })
	row("file descriptors", func(r *rig) string { return fmt.Sprint(r.before.files, " -> ", r.after.files) })
}
