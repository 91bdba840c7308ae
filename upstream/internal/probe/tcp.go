// Package probe has Envoy's HTTP, TCP and gRPC health checks, as extensions.
//
// A connection that is kept between checks has no reader, so the package speaks HTTP itself instead of using a client.
package probe

import (
	"context"
	"slices"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/extension"
)

// TCP builds the check that connects, and may send bytes and expect others.
func TCP(x extension.Context, r config.Report) extension.Probe {
	m, r := x.Cluster.GetHealthChecks()[0].GetTcpHealthCheck(), r.At("tcp_health_check")
	p := &tcpProber{parseSend(m.GetSend(), r), parseReceive(m.GetReceive(), maxResponseBytes, r)}
	return extension.Probe{Check: p.check}
}

type tcpProber struct {
	send    []byte
	receive blocks
}

func (p *tcpProber) check(_ context.Context, t extension.Target) (passed extension.Verdict, err error) {
	l, err := t.Connect()
	if err != nil {
		return passed, err
	}
	// Without a question and an answer, an old connection would prove nothing.
	l.Spent = len(p.send) == 0 || len(p.receive) == 0
	if len(p.send) > 0 {
		if _, err := l.Write(p.send); err != nil {
			return passed, err
		}
	}
	missing, data := p.receive.consume(nil)
	for len(missing) > 0 {
		if err != nil {
			return passed, err
		}
		var n int
		data = slices.Grow(data, 1024)
		n, err = l.Read(data[len(data):cap(data)])
		missing, data = missing.consume(data[:len(data)+n])
	}
	return passed, nil
}
