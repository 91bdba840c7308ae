package main

// mutant is a fault to put back.
type mutant struct {
	name    string
	patches []patch
	checks  []check // each of them must catch it
}

// patch replaces a fragment that occurs once among a package's files, so it does not mind where the code moves.
type patch struct{ dir, old, new string }

// check is a test that should fail.
type check struct{ pkg, test string }

var (
	exhaustive = check{"./fuzz/initcheck", "TestEverySequence"}
	simulation = check{"./fuzz/sim", "TestHistories"}
	services   = check{"./fuzz/sim", "TestServiceHistories"}
)

var mutants = []mutant{
	{"a pending counter", []patch{ // which a replacement raises twice, and its completion lowers once
		{"init", "type Manager struct {", "type Manager struct {\ncounts [Ready]int"},
		{"init", "append(m.holding[phase], e)", "append(m.holding[phase], e); m.counts[phase]++"},
		{"init", "drop(e *entry) {", "drop(e *entry) {\nif e.role != free { m.counts[e.phase]-- }"},
		{"init", "e != nil {\n\t\tm.unhold(e)", "e != nil {\nif e.role != free { m.counts[e.phase]-- }\nm.unhold(e)"},
		{"init", "held := range m.holding[:m.phase+1] {\n\t\tif len(held) > 0", "n := range m.counts[:m.phase+1] {\nif n > 0"},
	}, []check{exhaustive, simulation}},
	{"destroy before add", []patch{
		{"internal/control/warm", "s.env.add(p.key(),", "if p.Warming != nil { p.cancelWarming(); s.env.settle() }\ns.env.add(p.key(),"},
	}, []check{simulation}},
	{"a deadline reset on replace", []patch{
		{"init", "e.fixClocks()", "e.clocks = nil"},
	}, []check{exhaustive, simulation}},
	{"a stale completion accepted", []patch{
		{"init", "Complete(t Ticket) bool {\n\te := t.current()", "Complete(t Ticket) bool {\ne := m.entries[t.Key]"},
	}, []check{exhaustive}},
	{"no initial_resource_versions", []patch{
		{"xds", "InitialResourceVersions: r.held,", ""},
	}, []check{simulation}},
	{"a timeout displaces a serving version", []patch{
		{"internal/control/warm", "c.owner.serving():", "false:"},
	}, []check{simulation}},
	{"a held resource is waited for", []patch{
		{"internal/control/warm", "held := e.usable(now)", "held := false"},
	}, []check{simulation}},
	{"late names are waited for without limit", []patch{
		{"init", "if w.until.IsZero() {", "if true {"},
	}, []check{exhaustive, simulation}},
	{"a version claimed after a rejection", []patch{
		{"xds", "if k.inexact {", "if false {"},
	}, []check{simulation}},
	{"hosts made anew by each update", []patch{
		{"upstream", "t, next := b.newTurnover(", "was = nil\nt, next := b.newTurnover("},
	}, []check{simulation}},
	{"U8: a lack leaves the old version serving", []patch{
		{"internal/control/warm", "if !r.Usable() {", "if r.Err() != nil {"},
	}, []check{simulation}},
	{"U8: a chain serves without what it lacks", []patch{
		{"lds", "_, c.closed = whole.Contain(", "whole.Contain("},
	}, []check{simulation}},
	{"U8: a route table serves with a lack that nothing contains", []patch{
		{"lds", "return (*T)(nil), r", "return &value, r"},
	}, []check{simulation}},
	{"U8: a guard that misses its deadline closes nothing", []patch{
		{"lds", "if p.Overdue && p.Active != nil {", "if false {"},
	}, []check{simulation}},
	{"U8: a closed part is not reported", []patch{
		{"internal/control/warm", "e.logChanges(b.posted[s], notices)", ""},
	}, []check{simulation}},
	{"U8: clients that were connected stay", []patch{
		{"lds", "a.cut()", ""},
	}, []check{simulation}},
	{"U8: a redirect to a refused listener is passed through", []patch{
		{"lds", "return b.stopsByAddress(a)", "return false"},
	}, []check{simulation}},
	{"U8: a cluster serves on although its transport socket is a lack", []patch{
		{"cds", "c.CloseForLackingSockets(r)", ""},
	}, []check{simulation}},
	{"U8: a closed cluster keeps its connections", []patch{
		{"upstream", "return c.host.version.Load().cluster.isClosed()", "return false"},
	}, []check{simulation}},
	{"U8: a validation context with a lack leaves the old one in force", []patch{
		{"internal/control/sds", "own.Contain(closedPart)", ""},
	}, []check{simulation}},
	{"U8: clients of a closed discovered filter stay", []patch{
		{"lds", "h.cut()", ""},
	}, []check{services}},
	{"a subscription is left", []patch{
		{"internal/control/warm", "s.sub.Unsubscribe(drop...)", ""},
	}, []check{simulation}},
	{"a timer is left", []patch{
		{"upstream", "b.watcher.stop()", ""},
	}, []check{simulation}},
}
