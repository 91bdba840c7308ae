package query

import (
	"slices"
	"strings"
	"testing"
)

func TestEditsKeepTheOtherParameters(t *testing.T) {
	const target = "/p?a=1&b=%zz+&%61=%32&c"
	if got := Values(target, "a"); !slices.Equal(got, []string{"1", "2"}) {
		t.Errorf("got the values %q", got)
	}
	for got, want := range map[string]string{
		Remove(target, "a"): "/p?b=%zz+&c", Remove("/p?a=1", "a"): "/p", Set(target, "a", "3"): "/p?b=%zz+&c&a=3", Set("/p", "a", ""): "/p?a=",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzRemove(f *testing.F) {
	f.Add("/p?a=1&%61&b=2", "a")
	f.Fuzz(func(t *testing.T, target, name string) {
		got := Remove(target, name)
		path, _, _ := strings.Cut(target, "?")
		if Values(got, name) != nil || !strings.HasPrefix(got, path) || !slices.Equal(Values(got, name+"x"), Values(target, name+"x")) {
			t.Errorf("%q without %q is %q", target, name, got)
		}
	})
}
