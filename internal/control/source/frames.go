package source

import (
	"sync"

	"google.golang.org/grpc/mem"
)

const (
	frameSize  = 16 << 10 // gRPC takes no larger frame of HTTP/2
	slabFrames = 16
)

// framePool has the buffers in which gRPC receives large responses. A resend of a big mesh needs thousands at once, long after the
// collector has emptied any pool, and page faults would be a third of its cost. So new ones come in slabs, which the system maps
// in one call.
type framePool struct{ spare sync.Pool }

var frames = new(framePool)

func (p *framePool) Get(length int) *[]byte {
	if length <= frameSize/4 || length > frameSize {
		return mem.DefaultBufferPool().Get(length)
	}
	frame, ok := p.spare.Get().(*[]byte)
	if !ok {
		slab := make([]byte, slabFrames*frameSize)
		prefault(slab)
		for ; len(slab) > frameSize; slab = slab[frameSize:] {
			p.spare.Put(new(slab[:frameSize:frameSize]))
		}
		frame = new(slab)
	}
	*frame = (*frame)[:length]
	return frame
}

func (p *framePool) Put(buffer *[]byte) {
	if cap(*buffer) == frameSize {
		p.spare.Put(buffer)
	} else {
		mem.DefaultBufferPool().Put(buffer)
	}
}
