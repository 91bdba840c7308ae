package config

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func closedParts(r Report) (lines []string) {
	for _, c := range r.Closed() {
		lines = append(lines, c.Part+" at "+c.Path+" for "+c.Cause.Path)
	}
	return lines
}

func TestTheSmallestPartContainsALack(t *testing.T) {
	inner := NewReport()
	inner.Index("routes", 1).Unsupported("option", "a")
	inner.Index("routes", 1).Unsupported("other", "b")
	inner.Index("routes", 10).Unsupported("", "c")
	inner.Unsupported("routes_too", "d")
	for i := range 11 {
		if _, closed := inner.Index("routes", i).Contain("route"); closed != (i == 1 || i == 10) {
			t.Errorf("route %d: closed is %v", i, closed)
		}
	}
	r := NewReport()
	r.At("host").Merge(inner)
	if !r.Valid() || r.Usable() {
		t.Errorf("with a lack left open: valid %v, usable %v", r.Valid(), r.Usable())
	}
	r.At("host").Contain("host")
	r.Contain("table")
	want := []string{"route at host.routes[1] for host.routes[1].option", "route at host.routes[10] for host.routes[10]", "host at host for host.routes_too"}
	if diff := cmp.Diff(want, closedParts(r)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if !r.Usable() || r.Err() == nil {
		t.Errorf("usable %v, error %v; want a resource that is NACKed and takes effect", r.Usable(), r.Err())
	}
	r.Invalid("x", "wrong")
	if r.Valid() || r.Usable() {
		t.Error("a wrong value leaves the resource usable")
	}
}

func TestLacksPastTheListOfFindingsStillClose(t *testing.T) {
	r := NewReport()
	for i := range maxFindings + 5 {
		r.Index("routes", i).Unsupported("", "a")
	}
	if _, closed := r.Index("routes", maxFindings+4).Contain("last"); !closed || !r.Valid() {
		t.Errorf("closed %v, valid %v", closed, r.Valid())
	}
}
