package pool

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	h2 "golang.org/x/net/http2"

	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/internal/test/bubble"
)

// mute returns a pool whose HTTP/2 host reads all, and says only what the script writes.
func mute(t *testing.T, script func(*h2.Framer)) *Pool {
	return newPool(t, overHTTP2, func(context.Context, tlsconf.Peer) (net.Conn, error) {
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, far) }()
		go script(h2.NewFramer(far, nil))
		return near, nil
	})
}

func allowStreams(f *h2.Framer, n uint32) {
	_ = f.WriteSettings(h2.Setting{ID: h2.SettingMaxConcurrentStreams, Val: n})
}

func TestStreamLimitThatIsRaisedLater(t *testing.T) {
	for _, first := range []uint32{0, 1} {
		bubble.Test(t, func(t *testing.T) {
			p := mute(t, func(f *h2.Framer) {
				allowStreams(f, first)
				time.Sleep(time.Second)
				allowStreams(f, 10)
			})
			hold(t.Context(), p, 1)
			time.Sleep(2 * time.Second)
			hold(t.Context(), p, 9)
			synctest.Wait()
			counts(t, p, map[Stat]int64{CxTotal: 1, RqPendingActive: 0})
		})
	}
}

func TestHostThatTakesNoRequestIsNotDialledForEver(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		silent := mute(t, func(f *h2.Framer) { allowStreams(f, 0) })
		all(t, hold(t.Context(), silent, 3), ErrConnect)
		counts(t, silent, map[Stat]int64{CxTotal: 1})

		leaving := mute(t, func(f *h2.Framer) {
			allowStreams(f, 10)
			_ = f.WriteGoAway(0, h2.ErrCodeNo, nil)
		})
		all(t, hold(t.Context(), leaving, 1), ErrRefused)
		counts(t, leaving, map[Stat]int64{CxTotal: 1 + maxSetbacks})
	})
}
