package health

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/tlsconf"
)

type verdict uint8

// Of the failures, only the first acts at once. The others count towards the threshold.
const (
	passed verdict = iota
	failed
	retriable
	unreachable
	timedOut
)

type outcome struct {
	verdict  verdict
	degraded bool
	exclude  bool
}

// prober is one kind of check.
type prober interface {
	// defaultALPN is what to offer if nothing is configured.
	defaultALPN() []string
	// probe makes one check. An error means that the connection failed.
	probe(l *link, c *Checker, hostname string) (outcome, error)
}

// link is a connection for checks. One goroutine at a time uses it.
type link struct {
	net.Conn
	h2    *h2Client // once HTTP/2 has begun
	used  bool      // it has served an earlier check
	spent bool      // it cannot serve another
}

// close never blocks, and so leaves out TLS's closing alert. A nil link does nothing.
func (l *link) close() {
	if l == nil {
		return
	}
	if secure, ok := l.Conn.(*tls.Conn); ok {
		secure.NetConn().Close()
	} else {
		l.Close()
	}
}

// tlsState is zero for plaintext.
func (l *link) tlsState() tls.ConnectionState {
	if secure, ok := l.Conn.(*tls.Conn); ok {
		return secure.ConnectionState()
	}
	return tls.ConnectionState{}
}

// probe makes one check, off the loop, and returns the connection to keep for the next. A kept connection that turns out
// to be dead says nothing about the host, so the check goes on with a new one.
func (c *Checker) probe(ctx context.Context, target Target, l *link) (outcome, *link) {
	for {
		if l == nil {
			conn, err := target.Dial(ctx, tlsconf.Peer{ALPN: c.config.alpn, DefaultALPN: c.config.prober.defaultALPN()})
			if err != nil {
				return networkFailure(ctx), nil
			}
			l = &link{Conn: conn}
		}
		stop := context.AfterFunc(ctx, l.close)
		o, err := c.config.prober.probe(l, c, target.Hostname)
		if stop() && err == nil && c.config.reuse && !l.spent {
			l.used = true
			return o, l
		}
		l.close()
		if err == nil {
			return o, nil
		}
		if !l.used || ctx.Err() != nil {
			return networkFailure(ctx), nil
		}
		l = nil
	}
}

func networkFailure(ctx context.Context) outcome {
	if deadline, _ := ctx.Deadline(); errors.Is(ctx.Err(), context.DeadlineExceeded) || !time.Now().Before(deadline) {
		return outcome{verdict: timedOut} // a dialer may see the deadline before the context does
	}
	return outcome{verdict: unreachable}
}

type tcpProber struct {
	send    []byte
	receive blocks
}

func newTCPProber(m *corev3.HealthCheck_TcpHealthCheck, r config.Report) *tcpProber {
	return &tcpProber{parseSend(m.GetSend(), r), parseReceive(m.GetReceive(), maxResponseBytes, r)}
}

func (*tcpProber) defaultALPN() []string { return nil }

func (p *tcpProber) probe(l *link, _ *Checker, _ string) (outcome, error) {
	// Without a question and an answer, an old connection would prove nothing.
	l.spent = len(p.send) == 0 || len(p.receive) == 0
	if len(p.send) > 0 {
		if _, err := l.Write(p.send); err != nil {
			return outcome{}, err
		}
	}
	var err error
	missing, data := p.receive.consume(nil)
	for len(missing) > 0 {
		if err != nil {
			return outcome{}, err
		}
		var n int
		data = slices.Grow(data, 1024)
		n, err = l.Read(data[len(data):cap(data)])
		missing, data = missing.consume(data[:len(data)+n])
	}
	return outcome{verdict: passed}, nil
}
