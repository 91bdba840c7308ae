package logqueue

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth/hearth/internal/test/bubble"
)

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

func TestStalledReaderCostsOnlyLines(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var out strings.Builder
		resume := make(chan struct{})
		q := New(slog.NewTextHandler(writerFunc(func(p []byte) (int, error) {
			<-resume
			return out.Write(p)
		}), nil))
		const sent = 1000
		log, filler, start := q.Logger().With("part", "a"), strings.Repeat("x", 16<<10), time.Now()
		changing := map[string]int{}
		for i := range sent {
			changing["n"] = i
			log.Info("line", "state", changing, "filler", filler)
		}
		if q.Flush(); time.Since(start) != flushLimit {
			t.Errorf("logging and flushing took %v", time.Since(start))
		}

		close(resume)
		synctest.Wait()
		lines := strings.Split(strings.TrimSpace(out.String()), "\n")
		kept, notice := lines[:len(lines)-1], lines[len(lines)-1]
		if len(kept)+int(q.Dropped()) != sent || len(kept)*len(filler) > maxBytes || !strings.HasSuffix(notice, fmt.Sprint("count=", q.Dropped())) {
			t.Errorf("%d lines kept, %d dropped, and then: %.200s", len(kept), q.Dropped(), notice)
		}
		for i, line := range kept {
			if !strings.Contains(line, fmt.Sprintf("part=a state=map[n:%d] ", i)) {
				t.Fatalf("line %d is %.200s", i, line)
			}
		}

		log.Info("later")
		if q.Flush(); !strings.HasSuffix(out.String(), "msg=later part=a\n") {
			t.Error("the log did not recover")
		}
	})
}

func TestHandlerThatFailsLosesItsLine(t *testing.T) {
	for _, write := range []writerFunc{
		func([]byte) (int, error) { panic("broken") },
		func([]byte) (int, error) { return 0, io.ErrClosedPipe },
	} {
		bubble.Test(t, func(t *testing.T) {
			q := New(slog.NewTextHandler(write, nil))
			q.Logger().Info("a")
			q.Logger().Info("b")
			if q.Flush(); q.Dropped() != 2 {
				t.Errorf("%d dropped", q.Dropped())
			}
		})
	}
}
