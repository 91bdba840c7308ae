package http2

import (
	"encoding/binary"
	"runtime"
	"sync"
	"time"

	h2 "golang.org/x/net/http2"
)

const (
	// outputLimit is how much may be queued before streams wait for the writer.
	outputLimit = 64 << 10
	// lastReadTimeout is how long the reader goes on after a write has failed. What the peer sent before it left counts.
	lastReadTimeout = time.Second
)

var outputs = sync.Pool{New: func() any { return new([]byte) }}

// output is the frames that wait for the writer. They go to the socket as one batch.
type output struct {
	bytes   *[]byte // nil while there are none
	frames  int
	answers int    // frames that the peer has provoked
	batch   uint64 // how many batches the writer has taken; once broken, the first of which nothing was written
	wanted  bool   // somebody needs the batch sent
	broken  bool   // nothing more will be written
}

func (o *output) len() int {
	if o.bytes == nil {
		return 0
	}
	return len(*o.bytes)
}

func (o *output) append(p []byte) {
	if o.bytes == nil {
		o.bytes = outputs.Get().(*[]byte)
	}
	*o.bytes = append(*o.bytes, p...)
}

// Write takes one frame from the framer.
func (o *output) Write(frame []byte) (int, error) {
	o.append(frame)
	o.frames++
	return len(frame), nil
}

// position is where a frame's header lies in the output.
type position struct {
	batch  uint64
	offset int
	valid  bool
}

// appendData bypasses the framer, which would copy the payload once more and keep a buffer of its size.
func (o *output) appendData(id uint32, payload []byte) position {
	at := position{o.batch, o.len(), true}
	var header [frameHeaderLen]byte
	binary.BigEndian.PutUint32(header[:], uint32(len(payload))<<8|uint32(h2.FrameData))
	binary.BigEndian.PutUint32(header[5:], id)
	o.append(header[:])
	o.append(payload)
	o.frames++
	return at
}

// endStream sets END_STREAM on a DATA frame, and reports whether that was still queued.
func (o *output) endStream(at position) bool {
	if !at.valid || at.batch != o.batch || o.broken {
		return false
	}
	(*o.bytes)[at.offset+4] |= byte(h2.FlagDataEndStream)
	return true
}

// take returns the batch, which may be nil, and starts another.
func (o *output) take() *[]byte {
	bytes := o.bytes
	o.bytes, o.frames, o.answers, o.wanted = nil, 0, 0, false
	if !o.broken {
		o.batch++
	}
	return bytes
}

// drop gives up what is queued, and what will be.
func (o *output) drop() {
	o.broken = true
	recycle(o.take())
}

func recycle(batch *[]byte) {
	if batch != nil && cap(*batch) <= 2*outputLimit {
		*batch = (*batch)[:0]
		outputs.Put(batch)
	}
}

// outputFull leaves half of max_outbound_frames to the frames that cannot wait.
func (c *conn) outputFull() bool {
	return c.out.len() >= outputLimit || c.out.frames > c.options.maxFrames/2
}

func (c *conn) wakeWriter() {
	if c.out.wanted {
		return
	}
	c.out.wanted = true
	if c.noWriter {
		c.noWriter = false
		go c.writeLoop()
	} else {
		c.flush.Signal()
	}
}

// writeLoop is the writer, and takes the lock itself.
func (c *conn) writeLoop() {
	for last := false; !last; {
		c.mu.Lock()
		if !c.awaitBatch() {
			c.mu.Unlock()
			return
		}
		batch := c.takeBatch()
		last = c.ending
		c.mu.Unlock()
		if batch != nil {
			c.write(*batch)
			recycle(batch)
		}
	}
	_ = c.socket.SetReadDeadline(past)
	close(c.written)
}

// awaitBatch reports false if the writer is to return instead of waiting.
func (c *conn) awaitBatch() bool {
	for !c.out.wanted && !c.options.MostlyIdle {
		c.flush.Wait()
	}
	c.noWriter = !c.out.wanted
	return c.out.wanted
}

// takeBatch may let go of the lock for a moment. The batch may be nil.
func (c *conn) takeBatch() (batch *[]byte) {
	if c.othersMaySend() && c.out.len() < outputLimit/2 {
		// Streams that are ready to run go first, so that their frames share this system call.
		c.mu.Unlock()
		runtime.Gosched()
		c.mu.Lock()
	}
	if c.out.broken {
		c.out.drop()
	} else {
		batch = c.out.take()
	}
	c.wakeSenders()
	return batch
}

// othersMaySend guesses whether more than the stream that woke the writer is active. A client's is still open.
func (c *conn) othersMaySend() bool { return len(c.streams) > 1 || c.server && len(c.streams) > 0 }

// write takes the lock itself, if it must.
func (c *conn) write(batch []byte) {
	n, err := c.wire.Write(batch)
	if c.count != nil {
		c.count(0, n)
	}
	if err == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if n == 0 && !c.out.broken {
		c.out.batch--
	}
	c.out.drop()
	if c.ending {
		c.wakeWriter()
		return
	}
	c.retired, c.cause = true, &lostError{err}
	_ = c.socket.SetReadDeadline(time.Now().Add(lastReadTimeout))
}
