package sim

import (
	"slices"
	"time"
)

var revisions = []string{"", "1", "2"}

// generator turns a series of choices into a script.
type generator struct {
	choose func(n int) int // below n
	script script
	past   map[key][]spec

	generous bool
}

func oneOf[T any](g *generator, options ...T) T { return options[g.choose(len(options))] }

func (g *generator) oneIn(n int) bool { return g.choose(n) == n-1 }

func (g *generator) add(s step) { g.script = append(g.script, s) }

func generate(choose func(n int) int) script {
	g := &generator{choose: choose, past: map[key][]spec{}}
	if g.oneIn(2) {
		g.add(step{op: "delta"})
	}
	if g.oneIn(4) {
		g.add(step{op: "cap", span: oneOf[time.Duration](g, 4, 12, 25) * time.Second})
	}
	g.add(step{op: "fetch", span: oneOf[time.Duration](g, 0, 0, 5, 15) * time.Second})
	for _, k := range []key{staticCluster, staticListener} {
		switch {
		case g.oneIn(6):
			s := g.spec(k)
			s.redirect = k.typ == lds && g.oneIn(2)
			g.add(step{op: "static", key: k, spec: s})
		case k.typ == lds && g.oneIn(3):
			g.add(step{op: "static", key: k, spec: spec{port: ports[k.name][0], redirect: true}})
		}
	}
	for range 2 + g.choose(5) {
		g.put(oneOf(g, cds, cds, cds, lds, lds, dns))
	}
	// A generous control plane has most of what is asked for, and sends it, so that there is something to replace.
	g.generous = g.oneIn(2)
	for _, typ := range []string{eds, sds, dns, rds} {
		for _, name := range names[typ] {
			if k := (key{typ, name}); g.oneIn(4) != g.generous {
				g.add(step{op: "put", key: k, spec: g.spec(k)})
			}
		}
	}
	g.send(step{op: "send", key: key{typ: cds}})
	moves := 4 + g.choose(20)
	rush := g.choose(10 * moves)
	// Some histories dwell on clusters and some on listeners, since deep states need several steps of one kind.
	types := oneOf(g, []string{cds, cds, cds, eds, eds, sds, dns}, []string{lds, lds, lds, rds, rds, sds},
		[]string{cds, cds, eds, eds, sds, dns, lds, lds, rds})
	if types[0] == lds && !g.oneIn(4) {
		for _, name := range names[cds] {
			g.add(step{op: "delete", key: key{cds, name}})
		}
		g.add(step{op: "send", key: key{typ: cds}})
		g.put(lds)
		g.send(step{op: "send", key: key{typ: lds}})
	}
	for i := range moves {
		if i == rush && i > 0 {
			g.add(step{op: "rush"})
		}
		g.move(oneOf(g, types...))
	}
	return g.script
}

func (g *generator) move(typ string) {
	send := step{op: "send", key: key{typ: typ}}
	switch n := g.choose(20); {
	case n < 2: // there and back again
		k := key{typ, oneOf(g, names[typ]...)}
		if past := g.past[k]; len(past) > 0 && typ != dns {
			g.add(step{op: "put", key: k, spec: g.spec(k)})
			g.add(send)
			g.add(step{op: "put", key: k, spec: past[len(past)-1]})
		}
	case n < 9:
		for range 1 + g.choose(2) {
			g.put(typ)
		}
		if !wildcard(typ) && g.oneIn(4) {
			send.name = oneOf(g, names[typ]...)
		}
	case n < 11:
		g.add(step{op: "delete", key: key{typ, oneOf(g, names[typ]...)}})
		if g.oneIn(2) {
			g.put(typ)
		}
		if g.oneIn(3) {
			g.add(step{op: "cut"})
		}
	case n < 12:
		send.op = oneOf(g, "repeat", "reword")
	case n < 14:
		send.typ = oneOf(g, xdsTypes...)
	case n < 15:
		g.add(step{op: "cut"})
	default:
		g.add(step{op: "sleep", span: oneOf[time.Duration](g, 1, 1, 2, 3, 5, 8, 12, 16, 65) * time.Second})
		if g.oneIn(8) {
			g.add(step{op: "dump"})
		}
		return
	}
	if send.typ != dns && !g.oneIn(8) {
		g.send(send)
	}
}

func (g *generator) send(s step) {
	g.add(s)
	for _, typ := range map[string][]string{cds: {sds, eds}, lds: {sds, rds}}[s.typ] {
		if g.generous && !g.oneIn(3) {
			g.add(step{op: "send", key: key{typ: typ}})
		}
	}
}

// put makes a new version of some name, changes its last one a little, or goes back to an earlier one.
func (g *generator) put(typ string) {
	k := key{typ, oneOf(g, names[typ]...)}
	s, past := g.spec(k), g.past[k]
	switch n := g.choose(8); {
	case n == 7:
		s.bad = true
	case n >= 5 && len(past) > 1:
		s = past[max(0, len(past)-2-g.choose(2))]
	case n >= 3 && len(past) > 0 && wildcard(typ):
		fresh := s
		s = past[len(past)-1]
		s.bad, s.rev, s.sds, s.port = false, fresh.rev, oneOf(g, s.sds, fresh.sds), fresh.port
		s.lack, s.guard = false, fresh.guard
	}
	if !s.bad && ((typ == cds || typ == lds || typ == rds) && g.oneIn(8) || k.name == validation && g.oneIn(2)) {
		s.lack = true
	}
	g.past[k] = append(past, s)
	g.add(step{op: "put", key: k, spec: s})
}

func (g *generator) spec(k key) (s spec) {
	hosts := oneOf(g, "1", "12", "13", "23", "14", "134", "3", "")
	if k.typ != dns {
		s.rev = oneOf(g, revisions...)
	}
	switch k.typ {
	case eds, dns:
		s.hosts = hosts
	case cds:
		switch s.checked = g.oneIn(4); g.choose(6) {
		case 0:
			s.hosts = hosts
		case 1:
			s.dns = oneOf(g, names[dns]...)
		default:
			s.eds = oneOf(g, names[eds]...)
		}
	case lds:
		s.port, s.guard = oneOf(g, ports[k.name]...), g.oneIn(2)
		if !g.oneIn(6) {
			s.rds = oneOf(g, names[rds]...)
		}
	}
	if wildcard(k.typ) {
		if s.timeout = oneOf(g, "", "0s", "0s", "3s", "10s"); g.oneIn(3) {
			s.sds = oneOf(g, "s", "t", validation, validation)
		}
	}
	return s
}

// shrink drops steps, and then fields, for as long as the script still fails.
func shrink(s script, fails func(script) bool) script {
	for size := -1; size != len(s); {
		size = len(s)
		for run := max(len(s)/2, 1); run > 0; run /= 2 {
			for i := len(s) - run; i >= 0; i -= run {
				if shorter := slices.Delete(slices.Clone(s), i, i+run); fails(shorter) {
					s = shorter
				}
			}
		}
	}
	for i := range s {
		for _, simplify := range []func(*spec){
			func(s *spec) { s.sds = "" }, func(s *spec) { s.checked = false }, func(s *spec) { s.timeout = "" }, func(s *spec) { s.rev = "" },
			func(s *spec) { s.guard = false },
		} {
			plainer := slices.Clone(s)
			if simplify(&plainer[i].spec); plainer[i] != s[i] && fails(plainer) {
				s = plainer
			}
		}
	}
	return s
}
