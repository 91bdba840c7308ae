package http2

import "sync"

const (
	smallInput = 2 << 10
	largeInput = 64 << 10
)

var largeInputs = sync.Pool{New: func() any { return new([largeInput]byte) }}

// input buffers the socket. It borrows a large buffer only while reads keep filling the small one, so that a quiet
// connection holds little.
type input struct {
	read  func([]byte) (int, error)
	data  []byte // unread; a part of one of the two buffers, or what was read before the connection was made
	small [smallInput]byte
	large *[largeInput]byte
	busy  bool // the latest read brought at least as much as the small buffer takes
}

// need makes data hold at least n bytes, which is no more than a frame.
func (in *input) need(n int) error {
	for len(in.data) < n {
		if err := in.fill(n); err != nil && len(in.data) < n {
			return err
		}
	}
	return nil
}

func (in *input) fill(n int) error {
	buffer := in.small[:]
	if in.busy || n > smallInput {
		if in.large == nil {
			in.large = largeInputs.Get().(*[largeInput]byte)
		}
		buffer = in.large[:]
	}
	kept := copy(buffer, in.data)
	if len(buffer) == smallInput {
		in.release()
	}
	got, err := in.read(buffer[kept:])
	in.data, in.busy = buffer[:kept+got], kept+got >= smallInput
	return err
}

// release drops what is unread.
func (in *input) release() {
	in.data = nil
	if in.large != nil {
		largeInputs.Put(in.large)
		in.large = nil
	}
}

// take returns the next n bytes, which need has provided. They last until the next call of need.
func (in *input) take(n int) []byte {
	taken := in.data[:n]
	in.data = in.data[n:]
	return taken
}

// Read serves the framer, which asks only for what need has provided.
func (in *input) Read(p []byte) (int, error) { return copy(p, in.take(len(p))), nil }
