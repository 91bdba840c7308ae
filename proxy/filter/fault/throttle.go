package fault

import (
	"context"
	"io"

	"golang.org/x/time/rate"
)

// piecesPerSecond is how finely a slowed body is cut.
const piecesPerSecond = 16

// throttled is a body that yields at most so many bytes a second.
type throttled struct {
	from    io.ReadCloser
	limiter *rate.Limiter
	ctx     context.Context
	cancel  context.CancelFunc
}

func throttle(ctx context.Context, from io.ReadCloser, kibps uint64) io.ReadCloser {
	perSecond := min(kibps, 1<<20) << 10
	t := &throttled{from: from, limiter: rate.NewLimiter(rate.Limit(perSecond), int(perSecond/piecesPerSecond))}
	t.ctx, t.cancel = context.WithCancel(ctx)
	return t
}

func (t *throttled) Read(p []byte) (int, error) {
	n, err := t.from.Read(p[:min(len(p), t.limiter.Burst())])
	if stopped := t.limiter.WaitN(t.ctx, n); stopped != nil {
		return 0, stopped
	}
	return n, err
}

func (t *throttled) Close() error {
	t.cancel()
	return t.from.Close()
}
