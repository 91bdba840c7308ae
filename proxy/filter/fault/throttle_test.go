package fault

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/hearth/hearth/internal/test/bubble"
)

func TestThrottledBodyKeepsItsRate(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		start := time.Now()
		n, err := io.Copy(io.Discard, throttle(t.Context(), io.NopCloser(strings.NewReader(strings.Repeat("x", 20<<10))), 2))
		if took := time.Since(start).Round(time.Second); n != 20<<10 || err != nil || took != 10*time.Second {
			t.Errorf("read %d bytes in %v (%v), want 20 KiB in 10 s", n, took, err)
		}
	})
}
