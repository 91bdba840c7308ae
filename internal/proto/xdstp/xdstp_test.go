package xdstp

import "testing"

func TestCollection(t *testing.T) {
	for name, want := range map[string]string{
		"xdstp://cp/T/shop/web?b=1&a=x/y": "xdstp://cp/T/shop/*?a=x/y&b=1",
		"xdstp://cp/T/shop/*":             "xdstp://cp/T/shop/*",
		"outbound|80||web/shop":           "",
	} {
		if got := Collection(Canonical(name)); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func FuzzNames(f *testing.F) {
	for _, name := range []string{"xdstp://cp/T/a?b=1&a=2#entry=x", "xdstp://", "xdstp://?", "xdstp://#?b&a", "web"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		once := Canonical(name)
		if Canonical(once) != once || len(once) != len(name) {
			t.Errorf("%q became %q, and then %q", name, once, Canonical(once))
		}
		if glob := Collection(once); IsGlob(glob) != Is(name) {
			t.Errorf("the collection of %q is %q", name, glob)
		}
	})
}
