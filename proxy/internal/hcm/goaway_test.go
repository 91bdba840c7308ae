package hcm

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"golang.org/x/net/http2"
)

// However the writes are cut and whenever the notice is asked for, the standard parser must read the same frames, with
// one notice among them.
func FuzzNoticeFallsBetweenFrames(f *testing.F) {
	for cut := range uint8(20) {
		f.Add(cut, cut, []byte("some data"))
	}
	f.Fuzz(func(t *testing.T, cut, when uint8, data []byte) {
		var frames, out bytes.Buffer
		framer := http2.NewFramer(&frames, &out)
		for _, err := range []error{
			framer.WriteSettings(), framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: data}),
			framer.WriteContinuation(1, false, data), framer.WriteContinuation(1, true, nil), framer.WriteData(1, true, data),
		} {
			if err != nil {
				t.Skip(err)
			}
		}
		var w frameWriter
		for i, part := range slices.Collect(slices.Chunk(frames.Bytes(), int(cut)+1)) {
			if i == int(when) {
				w.warn(&out)
			}
			_, _ = w.write(&out, part)
		}
		w.warn(&out)
		var notices, others int
		for {
			frame, err := framer.ReadFrame()
			if away, ok := frame.(*http2.GoAwayFrame); ok && away.LastStreamID == 1<<31-1 {
				notices++
			} else if err == nil {
				others++
			} else if err != io.EOF || notices != 1 || others != 5 { //nolint:errorlint // a reader gives EOF bare
				t.Fatalf("%d notices and %d other frames, then %v", notices, others, err)
			} else {
				return
			}
		}
	})
}
