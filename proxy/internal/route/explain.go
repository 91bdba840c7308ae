package route

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/urlpath"
)

// maxMisses bounds the routes that an explanation lists before the one that matches.
const maxMisses = 50

// miss notes, in a dry run, the condition that does not hold. It returns false.
func (q Query) miss(field, name string) bool {
	if q.missed != nil {
		*q.missed = strings.TrimSpace(field + " " + name)
	}
	return false
}

// Explain notes the virtual host of a request, and why the routes before its own miss. It returns a name for that route,
// which is the result of [Table.Match] and may be nil.
func (t *Table) Explain(d *lds.DryRun, q Query, matched *Route) string {
	if t.closed != nil {
		return "(the whole table)"
	}
	host := t.virtualHost(q.Head)
	switch {
	case host == nil:
		d.Add(lds.Missed, "virtual host", "", "none has the domain %q", q.Head.First(t.hostHeader))
		return ""
	case host.closed != nil:
		return "(all of virtual host " + host.closed.Info.VirtualHost + ")"
	case len(host.routes) == 0:
		d.Note("virtual host", "", "the one for %q has no routes", q.Head.First(t.hostHeader))
	default:
		d.Note("virtual host", host.routes[0].Info.VirtualHost, "has the domain %q", q.Head.First(t.hostHeader))
	}
	if matched != nil && matched == host.toHTTPS {
		return "(require_tls)"
	}
	path, _ := urlpath.Split(q.Head.Path)
	if t.ignoreParameters {
		path = urlpath.WithoutParameters(path)
	}
	for i, r := range host.routes {
		name := cmp.Or(r.Info.Name, "routes["+strconv.Itoa(i)+"]")
		switch {
		case r == matched:
			return name
		case i < maxMisses:
			d.Add(lds.Missed, "route", name, "misses: %s", r.whyNot(q, path))
		case i == maxMisses:
			d.Add(lds.Missed, "route", "", "further misses are not listed")
		}
	}
	return ""
}

func (r *Route) whyNot(q Query, path string) string {
	if r.path.matches(q.Head.Method, path) {
		missed := "a condition"
		q.missed = &missed
		r.matches(q, path)
		return "the path fits, but not " + missed
	}
	switch p := &r.path; {
	case p.kind == byConnect:
		return "it is for CONNECT"
	case q.Head.Path == "":
		return "it is not for CONNECT"
	case p.kind == byRegex:
		return "the path does not match its safe_regex"
	case p.kind == byWholePath:
		return fmt.Sprintf("the path is not %q", p.text)
	case p.kind == bySegments:
		return fmt.Sprintf("the path does not begin with the segments %q", p.text)
	default:
		return fmt.Sprintf("the path does not begin with %q", p.text)
	}
}

// ExplainWeights notes the clusters among which a route chooses, if there are several.
func (f *Forward) ExplainWeights(d *lds.DryRun, q Query, chosen *Target) {
	targets := f.targets.Items()
	if len(targets) < 2 {
		return
	}
	for _, t := range targets {
		mark, text := lds.Missed, "has the configured weight %d of %d"
		if t == chosen {
			mark, text = lds.Taken, text+", and is the one drawn for this run"
		}
		d.Add(mark, "weighted cluster", t.Cluster(q.Head).Name(), text, t.weight, f.targets.Total())
	}
}
