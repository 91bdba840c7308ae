package grpcweb

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"
	"testing/iotest"

	"github.com/hearth/hearth/proxy/filter/internal/transform"
)

func through(step transform.Step, r io.Reader) ([]byte, error) {
	return io.ReadAll(transform.Body(io.NopCloser(r), step))
}

// FuzzText checks that decoding does not depend on how the text is cut, and undoes encoding.
func FuzzText(f *testing.F) {
	for _, seed := range []string{"", "AA==AAAA", "AAA", "A=AA", "AAAA\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		whole, wholeErr := through(new(textDecoder).step, bytes.NewReader(data))
		cut, cutErr := through(new(textDecoder).step, iotest.OneByteReader(bytes.NewReader(data)))
		if (wholeErr == nil) != (cutErr == nil) || wholeErr == nil && !bytes.Equal(whole, cut) {
			t.Fatalf("whole: %q, %v; by the byte: %q, %v", whole, wholeErr, cut, cutErr)
		}
		frames := bytes.Repeat(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(data))), data...), 2)
		text, err := through(new(textEncoder).step, iotest.HalfReader(bytes.NewReader(frames)))
		back, backErr := through(new(textDecoder).step, bytes.NewReader(text))
		if err != nil || backErr != nil || !bytes.Equal(back, frames) {
			t.Fatalf("%q came back as %q: %v, %v", frames, back, err, backErr)
		}
	})
}
