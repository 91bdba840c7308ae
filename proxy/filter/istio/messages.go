package istio

import (
	"io"
	"net/http"
	"sync/atomic"

	"github.com/hearth/hearth/internal/net/httpio"
)

// grpcPrefix is the size of what comes before each message: a flag, and the length in four bytes.
const grpcPrefix = 5

// messageCounter is a body that counts the gRPC messages which begin in it.
type messageCounter struct {
	io.ReadCloser
	messages atomic.Uint64

	seen   int    // bytes of the present prefix
	length uint32 // as far as the prefix has told it
	left   int64  // bytes of the present message
}

func (c *messageCounter) wrap(body io.ReadCloser) io.ReadCloser {
	if body == http.NoBody {
		return body
	}
	c.ReadCloser = body
	return c
}

func (c *messageCounter) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	for data := p[:n]; len(data) > 0; {
		if c.left > 0 {
			skip := min(c.left, int64(len(data)))
			data, c.left = data[skip:], c.left-skip
			continue
		}
		c.length, c.seen, data = c.length<<8|uint32(data[0]), c.seen+1, data[1:] // the flag is shifted out again
		if c.seen == grpcPrefix {
			c.messages.Add(1)
			c.left, c.seen = int64(c.length), 0
		}
	}
	return n, err
}

func (c *messageCounter) Ready() bool { return httpio.Ready(c.ReadCloser) }

func (c *messageCounter) Wait() { httpio.Wait(c.ReadCloser) }
