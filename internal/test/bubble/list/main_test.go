package main

import (
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

func TestOnlyTestsInBubblesAreListed(t *testing.T) {
	lines, err := list(fstest.MapFS{
		"a/a_test.go": {Data: []byte(`package a
			func TestDirect(t *T)  { bubble.Test(t, nil) }
			func TestByRig(t *T)   { new(rig).play(t) }
			func FuzzByTable(f *F) { table[0](f) }
			func TestPlain(t *T)   { other.Test(t) }`)},
		"a/rig_test.go": {Data: []byte(`package a
			func (rig) play(t *T) { inBubble(t) }
			func inBubble(t *T)   { bubble.Test(t, nil) }
			var table = []func(){inBubble}`)},
		"b/b_test.go": {Data: []byte("package b\nfunc TestDirect(t *T) { inBubble(t) }")},
	})
	if diff := cmp.Diff([]string{"./a -run ^(FuzzByTable|TestByRig|TestDirect)$"}, lines); diff != "" || err != nil {
		t.Errorf("%v; lines (-want +got):\n%s", err, diff)
	}
}
