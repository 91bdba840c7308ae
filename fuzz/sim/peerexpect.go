package sim

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	initmgr "github.com/hearth/hearth/init"
)

// This file says what must be seen of a peer, and which promise each sight bears on.

// sights has a text for each subject. What is absent has none.
type sights map[string]string

type expectation struct{ promise, text string }

// expectations is by subject. Other subjects may be as they like.
type expectations map[string]expectation

func (want expectations) metBy(got sights) bool {
	for subject, e := range want {
		if got[subject] != e.text {
			return false
		}
	}
	return true
}

func quoted(text string) string {
	if text == "" {
		return "none"
	}
	return strconv.Quote(text)
}

// The subjects, and their texts.
const (
	readiness = "/ready"
	omitted   = "a name that /init_dump omits"

	live, starting = "ready", "not ready"
	present        = "one"
	acked, nacked  = "ACK", "NACK by name"
)

func activeCluster(name string) string  { return "the active version of cluster " + name }
func warmingCluster(name string) string { return "a warming version of cluster " + name }
func hostsOf(name string) string        { return "the hosts of cluster " + name }
func replyAt(port string) string        { return "the reply at port " + port }
func answerTo(typ string) string        { return "the answer to the last " + typ + " response" }
func subscription(k key) string         { return "a subscription to " + step{key: k}.String() }

// tag is a label that is never empty.
func tag(s spec) string { return "[" + label(s) + "]" }

func sortedHosts(ids []rune) string { return string(slices.Sorted(slices.Values(ids))) }

func (r *peerRun) expect() expectations {
	m, want := r.model, expectations{readiness: {"S2", starting}}
	if m.phase == initmgr.Ready {
		want[readiness] = expectation{"S3", live}
	}
	if r.current.op == "dump" {
		want[omitted] = expectation{promise: "S4"}
	}
	for k := range r.existed {
		if k.typ == cds {
			r.expectCluster(want, k)
		}
	}
	for name := range ports {
		r.expectListener(want, key{lds, name})
	}
	r.expectStream(want)
	return want
}

// promiseOf returns the promise that decides which version of a cluster or listener serves now.
func (r *peerRun) promiseOf(k key) string {
	s := r.model.slots[k]
	switch {
	case s != nil && s.active != nil && s.closed():
		return "U8"
	case r.refused[k]:
		return "U4"
	case s == nil:
		return "U6"
	case s.active == nil:
		return "S2"
	case s.warming != nil:
		return "U1"
	}
	for _, need := range s.active.needs() {
		switch h := r.model.held[need]; {
		case h.removed:
			return "U6"
		case h.failed:
			return "U4"
		}
	}
	if s.active.usedHeld {
		return "U3"
	}
	return "U2"
}

func (r *peerRun) expectCluster(want expectations, k key) {
	s, promise := cmp.Or(r.model.slots[k], new(slot)), r.promiseOf(k)
	want[warmingCluster(k.name)] = expectation{promise: "S1"}
	if s.warming != nil {
		want[warmingCluster(k.name)] = expectation{"S4", present}
	}
	switch v := s.active; {
	case v == nil:
		want[activeCluster(k.name)] = expectation{promise: promise}
	case v.lack:
		want[hostsOf(k.name)] = expectation{promise: promise}
	case !s.closed():
		want[activeCluster(k.name)] = expectation{promise, tag(v.asSent)}
		want[hostsOf(k.name)] = expectation{promise, sortedHosts(slices.Collect(maps.Keys(v.hosts)))}
	}
}

func (r *peerRun) expectListener(want expectations, k key) {
	m, s := r.model, r.model.slots[k]
	if s == nil && !r.existed[k] {
		return
	}
	for _, port := range ports[k.name] {
		e := expectation{promise: r.promiseOf(k)}
		switch {
		case m.phase < initmgr.Ready:
			e.promise = "S5"
		case s == nil || s.active == nil || s.active.port != port:
		case s.closed() || s.active.sds != "" && m.revision(sds, s.active.sds) == "":
			e.text = nothing
		default:
			e.text = greeting(tag(s.active.spec), m.revision(rds, s.active.rds), m.revision(sds, s.active.sds))
		}
		want[replyAt(port)] = e
	}
}

func (r *peerRun) expectStream(want expectations) {
	m := r.model
	for typ, phase := range map[string]initmgr.Phase{cds: initmgr.FirstCDS, lds: initmgr.FirstLDS} {
		want[subscription(key{typ: typ})] = expectation{promise: "S5"}
		if m.phase >= phase {
			want[subscription(key{typ: typ})] = expectation{"S5", present}
		}
	}
	for k := range m.held {
		if m.taken(k) {
			want[subscription(k)] = expectation{"U2", present}
		}
	}
	for typ, t := range r.topics() {
		if len(t.sent) == 0 {
			continue
		}
		e := expectation{"U2", acked}
		for _, value := range t.sent[len(t.sent)-1].resources {
			switch {
			case value.bad:
				e = expectation{"U4", nacked}
			case value.lack && e.text == acked:
				e = expectation{"U8", nacked}
			}
		}
		want[answerTo(typ)] = e
	}
}

// expectAtTheEnd is for a control plane whose resources are valid and complete. It does not use the model.
func (r *peerRun) expectAtTheEnd(promise string) expectations {
	want := expectations{readiness: {"S3", live}}
	for _, name := range names[cds] {
		s, exists := r.truth[key{cds, name}]
		want[warmingCluster(name)], want[activeCluster(name)] = expectation{promise: promise}, expectation{promise: promise}
		if exists {
			want[activeCluster(name)], want[hostsOf(name)] = expectation{promise, tag(s)}, expectation{promise, sortedHosts([]rune(r.hostsIn(s)))}
		}
	}
	for _, name := range names[lds] {
		for _, port := range ports[name] {
			want[replyAt(port)] = expectation{promise: promise}
		}
		if s, exists := r.truth[key{lds, name}]; exists {
			want[replyAt(s.port)] = expectation{promise, greeting(tag(s), r.latest(rds, s.rds), r.latest(sds, s.sds))}
		}
	}
	return want
}
