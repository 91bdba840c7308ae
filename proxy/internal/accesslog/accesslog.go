// Package accesslog makes an entry for each request or connection that has ended. It writes files and the standard
// streams itself, and leaves other sinks to the definitions that a program lists.
package accesslog

import (
	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/telemetry"
	"github.com/hearth/hearth/proxy/stream"
)

// Builder builds the logs of one filter or listener.
type Builder struct {
	Context    *lds.FilterContext
	Extensions *telemetry.Extensions
}

// Logs are the access logs of one filter.
type Logs []func(*stream.Info)

// Logs builds those of a filter's access_log field.
func (b Builder) Logs(configs []*accesslogv3.AccessLog) Logs {
	var logs Logs
	for i, cfg := range configs {
		if log := b.log(b.Context.Report.Index("access_log", i), cfg); log != nil {
			logs = append(logs, log)
		}
	}
	return logs
}

// MayKeep reports whether one of the logs has a sink whose definition does not say KeepsNothing, or the program lists
// such a log filter or operator. Those also serve local replies and custom tags.
func (b Builder) MayKeep(configs []*accesslogv3.AccessLog) bool {
	for _, cfg := range configs {
		if def := b.Extensions.Find(config.TypeURL(cfg.GetTypedConfig())); def.LogSink != nil && !def.KeepsNothing {
			return true
		}
	}
	return b.Extensions.MayKeep()
}

// log returns nil for one that is not to be written.
func (b Builder) log(r config.Report, cfg *accesslogv3.AccessLog) func(*stream.Info) {
	var wanted Filter
	if !telemetry.Optional(r.At("filter"), "every entry is logged", func(r config.Report) { wanted = b.Filter(r, cfg.GetFilter()) }) {
		wanted = everything
	}
	def := b.Extensions.Find(config.TypeURL(cfg.GetTypedConfig()))
	build := def.LogSink
	if build == nil {
		build = newLines
	}
	var write func(*stream.Info)
	usable := telemetry.Optional(r.At("typed_config"), "the log is left out", func(r config.Report) {
		write = build(b.Extensions.Context(b.Context, r, def), cfg.GetTypedConfig())
	})
	if !usable || write == nil {
		return nil
	}
	logger := b.Context.Logger
	return func(info *stream.Info) {
		if p := guard.Run(func() {
			if wanted(info) {
				write(info)
			}
		}); p != nil {
			p.Log(logger, "an access log panicked")
		}
	}
}

// Write logs a request or connection that has ended.
func (logs Logs) Write(info *stream.Info) {
	for _, log := range logs {
		log(info)
	}
}
