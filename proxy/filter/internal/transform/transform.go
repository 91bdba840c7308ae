// Package transform makes a body out of another, piece by piece.
package transform

import (
	"bytes"
	"io"

	"github.com/hearth/hearth/internal/net/httpio"
)

// Step appends to out what becomes of a piece. The last piece may be empty; a body that fails has no last piece.
type Step func(out *bytes.Buffer, piece []byte, last bool) error

// Body returns what step makes of from. Closing it closes from.
func Body(from io.ReadCloser, step Step) io.ReadCloser { return &body{from: from, step: step} }

type body struct {
	from io.ReadCloser
	step Step
	out  bytes.Buffer
	end  error // what follows out
}

func (b *body) Read(p []byte) (int, error) {
	for len(p) > 0 && !b.Ready() {
		var n int
		n, b.end = b.from.Read(p)
		if err := b.step(&b.out, p[:n], b.end == io.EOF); err != nil { //nolint:errorlint // only the bare one ends a body
			b.end = err
		}
	}
	n := copy(p, b.out.Next(len(p)))
	if b.out.Len() > 0 {
		return n, nil
	}
	return n, b.end
}

// Ready does not ask the source: a piece that it has may yield nothing yet.
func (b *body) Ready() bool { return b.out.Len() > 0 || b.end != nil }

func (b *body) Wait() {
	if !b.Ready() {
		httpio.Wait(b.from)
	}
}

func (b *body) Close() error { return b.from.Close() }
