package sim

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"time"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/upstream"
)

// fact is one thing that can be seen from outside the server.
type fact struct {
	about      key
	what, text string
	from, to   instant
}

// What a fact can say, and the promises that it bears on.
const (
	inPhase  = "is in phase (S2, S3, S5)"
	isReady  = "has gone ready (S5)"
	pending  = "is pending (S1, S4)"
	waitsFor = "waits for (S3, S4, U3)"
	gaveUpOn = "gave up on (S3, S4, U1)"
	serves   = "serves (U1, U2, U4, U6)"
	hasHosts = "has hosts (U3, U4, U5)"
	answers  = "answers (S5, U1, U3, U4, U8)"
	warnsOf  = "warns of a closed part in (U8)"
	counted  = "has made (no leftover timer)"
)

func (f fact) String() string {
	text := fmt.Sprint(cmp.Or(f.about.typ, "the server"), " ", f.about.name, " ", f.what, " ", f.text)
	if f.what == pending || f.what == waitsFor {
		text += " since " + f.from.String()
	}
	if f.what == waitsFor && f.to != never {
		text += " until " + f.to.String()
	}
	return text
}

func standing(begun, blocks bool) string {
	switch {
	case begun && blocks:
		return "and holds up start-up"
	case blocks:
		return "before its phase, and holds up start-up"
	case begun:
		return "in the background"
	}
	return "before its phase"
}

func hostText(id rune, healthy bool) string {
	if healthy {
		return string(id) + "+"
	}
	return string(id) + "-"
}

func (r *run) expect(add func(fact)) {
	m := r.model
	add(fact{what: inPhase, text: m.phase.String()})
	if m.phase == initmgr.Ready {
		add(fact{what: isReady, text: "1 time, true"})
	}
	checks := 0
	for v := range m.versions {
		checks += v.unjudged()
	}
	add(fact{what: counted, text: activity(m.lookups, checks)})
	for _, resource := range m.closedResources() {
		add(fact{what: warnsOf, text: resource.String()})
	}
	for k, s := range m.slots {
		if v := s.warming; v != nil {
			add(fact{about: k, what: pending, text: standing(v.begun, s.blocks), from: s.since})
			for kind, w := range v.waits {
				add(waitFact(k, kind+" "+w.on.name, w.gaveUp, w.start, w.deadline))
			}
			if k.typ == lds && k.name != "" && (s.active == nil || s.active.port != v.port) {
				add(fact{about: key{"port", v.port}, what: answers, text: refused})
			}
		}
		switch v := s.active; {
		case v == nil:
		case k.typ == cds:
			add(fact{about: k, what: serves, text: v.label})
			for id, h := range v.hosts {
				add(fact{about: k, what: hasHosts, text: hostText(id, !v.checked || h.judged && passes(id))})
			}
		case m.phase < initmgr.Ready:
			add(fact{about: key{"port", v.port}, what: answers, text: refused})
		case s.closed():
			add(fact{about: key{"port", v.port}, what: answers, text: nothing})
		default:
			add(fact{about: key{"port", v.port}, what: answers, text: m.greeting(v)})
		}
	}
}

func activity(lookups, checks int) string {
	return strconv.Itoa(lookups) + " lookups, with " + strconv.Itoa(checks) + " checks under way"
}

func waitFact(k key, text string, gaveUp bool, from, to instant) fact {
	if gaveUp {
		return fact{about: k, what: gaveUpOn, text: text}
	}
	return fact{k, waitsFor, text, from, to}
}

var (
	entryTypes = map[string]string{"cluster": cds, "CDS": cds, "listener": lds, "LDS": lds}
	waitKinds  = map[string]string{
		"EDS": eds, "RDS": rds, "SDS": sds, "DNS": dns, "the first response": firstResponse, "first health checks": firstChecks,
		"fresh EDS (1s grace)": shortGrace, "fresh EDS (15s grace)": longGrace,
	}
	clusterNames = append([]string{"p"}, names[cds]...)
)

func (r *run) instant(t time.Time) instant {
	if t.IsZero() {
		return never
	}
	return t.Sub(r.began)
}

// observe reads the server through its public API and its ports.
func (r *run) observe(add func(fact)) (timedOut []initmgr.Status) {
	status := r.srv.Status()
	add(fact{what: inPhase, text: status.Phase.String()})
	if n := r.readyLines.Load(); n > 0 || status.Ready {
		add(fact{what: isReady, text: strconv.Itoa(int(n)) + " time, " + strconv.FormatBool(status.Ready)})
	}
	add(fact{what: counted, text: activity(int(r.lookups.Load()), int(r.checksRunning.Load()))})
	for _, s := range status.Pending {
		k := key{entryTypes[s.Kind], s.Name}
		add(fact{about: k, what: pending, text: standing(s.Started, s.Blocking), from: r.instant(s.Since)})
		for _, w := range s.Waits {
			add(waitFact(k, cmp.Or(waitKinds[w.Kind], w.Kind)+" "+w.Name, w.GaveUp && w.Err != nil, r.instant(w.Since), r.instant(w.Deadline)))
		}
	}
	for name, c := range r.clusters {
		if c.Exists() {
			add(fact{about: key{cds, name}, what: serves, text: servingSpec(c)})
		}
		for _, h := range c.Hosts() {
			add(fact{about: key{cds, name}, what: hasHosts, text: hostText(hostOf(h.Host.Addr().String()), h.Health == upstream.Healthy)})
		}
	}
	for resource := range r.warned.Range {
		add(fact{what: warnsOf, text: resource.(string)})
	}
	for _, s := range r.sockets.Range {
		add(fact{about: key{"port", s.(*socket).port}, what: answers, text: s.(*socket).greet()})
	}
	return status.TimedOut
}

// difference lists the facts that only one side has.
func difference(want, got []fact) (lines []string) {
	for _, f := range want {
		if !slices.Contains(got, f) {
			lines = append(lines, "expected: "+f.String())
		}
	}
	for _, f := range got {
		if !slices.Contains(want, f) {
			lines = append(lines, "found:    "+f.String())
		}
	}
	slices.Sort(lines)
	return lines
}

// compare requires the idle server to be exactly as the model says.
func (r *run) compare() {
	m := r.model
	if !r.exact() {
		r.hangUp()
		return
	}
	r.compareClients()
	r.want, r.got = r.want[:0], r.got[:0]
	r.expect(func(f fact) { r.want = append(r.want, f) })
	timedOut := r.observe(func(f fact) { r.got = append(r.got, f) })
	if lines := difference(r.want, r.got); lines != nil {
		r.fail("the server differs from the model\n\t%s", strings.Join(lines, "\n\t"))
	}

	unreported := maps.Clone(m.timedOut)
	for _, s := range timedOut {
		k := key{entryTypes[s.Kind], s.Name}
		if _, expected := unreported[k]; !expected {
			r.fail("S2, S4: start-up should not have gone on without this: %v", s)
		}
		delete(unreported, k)
	}
	for k, certain := range unreported {
		if certain {
			r.fail("S4: %v timed out during start-up, and is not reported", k)
		}
	}
	if m.phase < initmgr.Ready && time.Since(time.Unix(0, r.lastReminder.Load())) > 5*time.Second {
		r.fail("S4: the log has not said for 5 s what start-up waits for")
	}

	for name, c := range r.clusters {
		for _, h := range c.Hosts() {
			id := m.slots[key{cds, name}].active.hosts[hostOf(h.Host.Addr().String())]
			if was := r.hosts[id]; was != nil && was != h.Host {
				r.fail("U1, U5: host %v of cluster %s was made anew", h.Host.Addr(), name)
			}
			r.hosts[id] = h.Host
		}
		r.compareUpstream(name)
	}
}

// compareDump requires /init_dump to name all that is pending, and what it waits for.
func (r *run) compareDump() {
	page := httptest.NewRecorder()
	r.srv.AdminHandler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "http://admin/init_dump", nil))
	if name := r.model.omittedFrom(page.Body.String()); name != "" {
		r.fail("S4: /init_dump lacks %q:\n%s", name, page.Body)
	}
}

// compareSubscriptions requires the server to ask for what it uses, no more, and no sooner than its phase (S5).
func (r *run) compareSubscriptions(uses func(key) bool, phase initmgr.Phase) {
	topics := r.topics()
	if topics == nil { // the client is replacing the stream
		return
	}
	if (topics[cds] != nil) != (phase >= initmgr.FirstCDS) || (topics[lds] != nil) != (phase >= initmgr.FirstLDS) {
		r.fail("S5: in phase %q the server asks for %v", phase, slices.Sorted(maps.Keys(topics)))
	}
	for _, typ := range []string{eds, rds, sds} {
		for _, name := range names[typ] {
			if got := topics[typ] != nil && topics[typ].Names[name]; got != uses(key{typ, name}) {
				r.fail("subscription to %s %s: %v, but in use: %v", typ, name, got, !got)
			}
		}
	}
}

// compareAnswers requires an ACK at once for a good response, and a NACK by name and field for a bad one (U2, U4).
func (r *run) compareAnswers() {
	for typ, t := range r.topics() {
		for i, sent := range t.sent {
			good := true
			for name, s := range sent.resources {
				named := strings.Contains("; "+sent.nack, "; "+name+": ")
				good = good && !s.refused()
				if sent.answered && (named != s.refused() || !strings.Contains(sent.nack, faultyField(key{typ, name}, s))) {
					r.fail("U4, U8: %s %s (%v) was answered with %q", typ, name, s, sent.nack)
				}
			}
			// A repeated NACK may wait for a second, or give way to the next.
			if !sent.answered && (good || i == len(t.sent)-1 && time.Since(sent.at) > time.Second) || good && sent.nack != "" {
				r.fail("U2, U4: %s %v: answered %v, NACK %q", typ, sent.resources, sent.answered, sent.nack)
			}
		}
	}
}

// compareClaims requires a new stream to say what the server holds, and nothing else (U4, U6).
func (r *run) compareClaims() {
	for typ, t := range r.topics() {
		if !r.delta {
			if t.First.Version != "" && r.partlyApplied[typ] {
				r.fail("U4: after a rejection, a new stream claims version %q of %s", t.First.Version, typ)
			}
			continue
		}
		for _, name := range names[typ] {
			var held *spec
			if s := r.model.slots[key{typ, name}]; s != nil {
				held = &cmp.Or(s.warming, s.active).asSent
			} else if h := r.model.held[key{typ, name}]; h != nil && !h.removed {
				held = h.value
			}
			if version, claimed := t.First.Held[name]; claimed != (held != nil) || version != "" && version != versionOf(*held) {
				r.fail("U6: initial_resource_versions of %s is %q, but %s is held as %v", typ, t.First.Held, name, held)
			}
		}
	}
}
