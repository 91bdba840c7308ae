package main

import (
	"strings"
	"testing"
)

func TestSchedule(t *testing.T) {
	for _, c := range []struct {
		groups string
		visits int
		want   string
	}{
		{"load a pick b c", 1, "load a pick b c"},
		{"load a pick b c", 3, "load a pick +load b +pick c +load +pick"},
		{"a load", 3, "a load +load +load"},
	} {
		var groups []group
		for name := range strings.FieldsSeq(c.groups) {
			groups = append(groups, group{name: name})
		}
		var got []string
		for _, v := range schedule(groups, c.visits) {
			if v.again {
				v.name = "+" + v.name
			}
			got = append(got, v.name)
		}
		if got := strings.Join(got, " "); got != c.want {
			t.Errorf("%d visits of %q: got %q, want %q", c.visits, c.groups, got, c.want)
		}
	}
}

func TestEveryVisitCounts(t *testing.T) {
	results, _, table := runTiny(t, "-rows", "load,pick", "-count", "2")
	if len(results.Rows) != 14 {
		t.Fatalf("want the 14 rows of load and pick, got\n%s", table)
	}
	if load, pick := results.Rows[0], results.Rows[5]; len(load.Hearth) != 4 || len(load.Floor.Samples) != 4 || len(pick.Hearth) != 4 || len(pick.Peer.Samples) != 4 {
		t.Errorf("want two samples from each of two visits, got %+v and %+v", load, pick)
	}
}
