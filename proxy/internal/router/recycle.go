package router

import (
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/net/inproc"
	"github.com/hearth/hearth/proxy/stream"
)

// Recycle follows End, and gives the memory of the host's response and of the metadata to later requests. It reports whether
// nothing refers to the exchange or its request any more, so that the caller can do the same with those.
//
// That is certain only of a request that had no body or one from memory, went to one host once, and was seen by no extension that
// might keep it.
func (x *Exchange) Recycle() bool {
	f := &x.forwarding
	if _, given := x.body.from.(inproc.Given); !given && (x.body.from != nil || f.replay != nil) {
		return false
	}
	if f.retried || f.hedges || len(x.visited) > 0 || x.trace.Sampled() || x.rt.logsKeep {
		return false
	}
	for i := range x.steps {
		if !x.steps[i].KeepsNothing {
			return false
		}
	}
	if !httpio.Recycle(f.body.from) {
		return false
	}
	stream.Release(&x.Info)
	return true
}
