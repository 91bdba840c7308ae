package http1

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/hearth/hearth/internal/test/bubble"
)

// The next request can come before the connection's watcher has run, so the end of the body must decide.
func TestBytesBeyondALongBody(t *testing.T) {
	const length = 20_000
	for _, room := range []int{100, length, 2 * length} {
		run(t, fmt.Sprint("reads of ", room), func(r rig) {
			resp := r.answer(request(r.Context(), "GET", nil), fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n", length))
			r.say(strings.Repeat("x", length) + ok)
			var got strings.Builder
			_, err := io.CopyBuffer(&got, resp.Body, make([]byte, room))
			same(r.T, "idle", r.conn.Idle(), false)
			if got.String() != strings.Repeat("x", length) || err != nil {
				r.Errorf("got %d bytes and %v", got.Len(), err)
			}
		})
	}
}

// lingering is a socket that can still be read while it is being closed, as TLS is while it writes its closing alert.
type lingering struct{ net.Conn }

func (lingering) Close() error { return nil }

// resetting is a socket that gives its reset to the writer, which leaves the reader a plain end.
type resetting struct{ err error }

func (w resetting) Write([]byte) (int, error) { return 0, w.err }

func TestHalfABodyIsAnError(t *testing.T) {
	run(t, "the context's cause is io.EOF", func(r rig) {
		ctx, cancel := context.WithCancelCause(r.Context())
		resp := r.answer(request(ctx, "GET", nil), ok[:len(ok)-1])
		cancel(io.EOF)
		if _, err := io.ReadAll(resp.Body); !errors.Is(err, context.Canceled) {
			r.Errorf("got %v", err)
		}
	})
	t.Run("the server ends it because we hang up", func(t *testing.T) {
		bubble.Test(t, func(t *testing.T) {
			near, s := newServer(t)
			r := rig{t, s, New(lingering{near}, headLimit)}
			ctx, cancel := context.WithCancel(t.Context())
			resp := r.answer(request(ctx, "GET", nil), "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n")
			cancel()
			r.say("0\r\n\r\n")
			if _, err := io.ReadAll(resp.Body); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
		})
	})
	// EPIPE says that the server had closed in good order first.
	for written, want := range map[error]error{syscall.ECONNRESET: syscall.ECONNRESET, syscall.EPIPE: nil} {
		run(t, fmt.Sprint("no length, and the upload meets ", written), func(r rig) {
			from, to := io.Pipe()
			resp := r.answer(request(r.Context(), "POST", from), "HTTP/1.1 200 OK\r\n\r\nsome")
			r.conn.out.to = resetting{written}
			fmt.Fprint(to, "data")
			synctest.Wait()
			r.Close()
			if _, err := io.ReadAll(resp.Body); !errors.Is(err, want) {
				r.Errorf("got %v", err)
			}
		})
	}
}
