package stats

import (
	"slices"
	"strings"
	"testing"
)

func TestBoundedAdmitsTheFirstValues(t *testing.T) {
	b := Bounded{Max: 2}
	var got []string
	for _, text := range []string{"a", strings.Repeat("x", 257), "b", "c", "a"} {
		got = append(got, b.Value(text))
	}
	if want := []string{"a", Overflow, "b", Overflow, "a"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
