package probe

import (
	"bytes"
	"encoding/hex"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/hearth/hearth/config"
)

const (
	maxSendBytes     = 16 << 10 // one HTTP/2 frame
	maxResponseBytes = 1 << 20  // searched for the expected blocks
)

func parsePayload(m *corev3.HealthCheck_Payload, r config.Report) []byte {
	if m.GetText() == "" {
		return m.GetBinary()
	}
	data, err := hex.DecodeString(m.GetText())
	if err != nil {
		r.Invalid("text", "not hexadecimal")
	}
	return data
}

func parseSend(m *corev3.HealthCheck_Payload, r config.Report) []byte {
	data := parsePayload(m, r.At("send"))
	if len(data) > maxSendBytes {
		r.Fail("send", config.OverLimit("%d bytes exceed the limit of %d", len(data), maxSendBytes))
	}
	return data
}

// blocks must occur in a response in this order, with anything between them.
type blocks [][]byte

func parseReceive(list []*corev3.HealthCheck_Payload, room int, r config.Report) (b blocks) {
	size := 0
	for i, m := range list {
		b = append(b, parsePayload(m, r.Index("receive", i)))
		size += len(b[i])
	}
	if size > room {
		r.Invalid("receive", "%d bytes do not fit in the response buffer of %d", size, room)
	}
	return b
}

// consume returns the blocks that are still missing after data, and the end of data in which the next may have begun.
func (b blocks) consume(data []byte) (missing blocks, tail []byte) {
	for ; len(b) > 0; b = b[1:] {
		_, after, found := bytes.Cut(data, b[0])
		if !found {
			return b, data[max(0, len(data)-len(b[0])+1):]
		}
		data = after
	}
	return nil, nil
}
