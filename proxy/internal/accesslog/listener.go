package accesslog

import (
	"cmp"
	"errors"
	"time"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/telemetry"
	"github.com/hearth/hearth/proxy/stream"
)

// Listener returns the factory for the entries of a listener's access_log.
func Listener(extensions *telemetry.Extensions) lds.Factory {
	return lds.AccessLog(func(fc *lds.FilterContext, cfg *accesslogv3.AccessLog) (write func(*lds.Ended), _ error) {
		r := fc.Report.With(Fields)
		r.Check(cfg)
		if log := (Builder{fc, extensions}).log(r, cfg); log != nil {
			write = func(ended *lds.Ended) { log(describe(ended)) }
		}
		return write, nil
	})
}

// describe has the cluster, host and bytes of a connection if tcp_proxy has served it.
func describe(ended *lds.Ended) *stream.Info {
	info, ok := ended.Conn.Outcome.(*stream.Info)
	if !ok {
		info = stream.NewInfo(ended.Conn)
	}
	info.Start, info.Duration = ended.Start, time.Since(ended.Start)
	info.Termination = cmp.Or(ended.Conn.Details, info.Termination)
	switch err := ended.Err; {
	case errors.Is(err, lds.ErrNoChain):
		info.Flag(stream.NoRoute)
		info.Details = "filter_chain_not_found"
	case errors.Is(err, lds.ErrClosedPart):
		info.Flag(stream.NoFilterConfig)
		info.Details = "filter_chain_closed"
	default:
		info.DownstreamError = err
	}
	return info
}
