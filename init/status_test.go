package initmgr

import (
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestFirstPendingIsTheStartOfPending(t *testing.T) {
	m := New()
	for i := range 30 {
		m.Add(Key{"cluster", strconv.Itoa(i)}, []Phase{Primary, Secondary}[i%2], 0, time.Time{})
	}
	for _, n := range []int{1, 10, 30, 31} {
		if diff := cmp.Diff(m.Pending()[:min(n, 30)], m.FirstPending(n)); diff != "" {
			t.Errorf("the first %d:\n%s", n, diff)
		}
	}
}
