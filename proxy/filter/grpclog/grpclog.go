// Package grpclog sends access logs to Envoy's gRPC access log service, through a cluster.
package grpclog

import (
	"cmp"
	"context"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"
	grpcv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/grpc/v3"
	alsv3 "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/batch"
	"github.com/hearth/hearth/proxy/filter/internal/callout"
	"github.com/hearth/hearth/proxy/internal/telemetry"
	"github.com/hearth/hearth/proxy/stream"
)

const configPackage = "envoy.extensions.access_loggers.grpc.v3."

var fields = &config.Fields{Include: []*config.Fields{batch.LogFields}, Rules: []config.Rule{
	{Message: configPackage + "HttpGrpcAccessLogConfig",
		Works: "common_config additional_request_headers_to_log additional_response_headers_to_log additional_response_trailers_to_log"},
	{Message: configPackage + "TcpGrpcAccessLogConfig", Works: "common_config"},
}}

// Definitions returns the sinks for requests and for connections.
func Definitions() []filter.Definition {
	return []filter.Definition{
		{TypeURLs: filter.TypeURLs(new(grpcv3.HttpGrpcAccessLogConfig)), Fields: fields, KeepsNothing: true, LogSink: newHTTP},
		{TypeURLs: filter.TypeURLs(new(grpcv3.TcpGrpcAccessLogConfig)), Fields: fields, LogSink: newTCP},
	}
}

func newHTTP(ctx *filter.TelemetryContext, typed *anypb.Any) func(*stream.Info) {
	cfg := new(grpcv3.HttpGrpcAccessLogConfig)
	if !ctx.Report.Unpack(typed, cfg) {
		return nil
	}
	queue, common := open(ctx, typed, cfg.GetCommonConfig(), func(entries [][]byte) *alsv3.StreamAccessLogsMessage {
		logs := batch.Embed(new(alsv3.StreamAccessLogsMessage_HTTPAccessLogEntries), "log_entry", entries)
		return &alsv3.StreamAccessLogsMessage{LogEntries: &alsv3.StreamAccessLogsMessage_HttpLogs{HttpLogs: logs}}
	})
	more := newHeaders(cfg)
	return func(info *stream.Info) {
		queue.AddMessage(&datav3.HTTPAccessLogEntry{
			CommonProperties: common.describe(info), ProtocolVersion: protocols[info.Protocol],
			Request: more.describeRequest(info), Response: more.describeResponse(info),
		})
	}
}

func newTCP(ctx *filter.TelemetryContext, typed *anypb.Any) func(*stream.Info) {
	cfg := new(grpcv3.TcpGrpcAccessLogConfig)
	if !ctx.Report.Unpack(typed, cfg) {
		return nil
	}
	queue, common := open(ctx, typed, cfg.GetCommonConfig(), func(entries [][]byte) *alsv3.StreamAccessLogsMessage {
		logs := batch.Embed(new(alsv3.StreamAccessLogsMessage_TCPAccessLogEntries), "log_entry", entries)
		return &alsv3.StreamAccessLogsMessage{LogEntries: &alsv3.StreamAccessLogsMessage_TcpLogs{TcpLogs: logs}}
	})
	return func(info *stream.Info) {
		queue.AddMessage(&datav3.TCPAccessLogEntry{
			CommonProperties:     common.describe(info),
			ConnectionProperties: &datav3.ConnectionProperties{ReceivedBytes: uint64(info.Received), SentBytes: uint64(info.Sent)},
		})
	}
}

func open(ctx *filter.TelemetryContext, typed *anypb.Any, cfg *grpcv3.CommonGrpcAccessLogConfig, wrap func([][]byte) *alsv3.StreamAccessLogsMessage) (*batch.Queue, *common) {
	r := ctx.Report.At("common_config")
	callout.CheckVersion(cfg.GetTransportApiVersion(), r)
	s := &sender{
		service: callout.NewGRPC(cfg.GetGrpcService(), batch.Timeout, ctx.Cluster, r.At("grpc_service")),
		node:    ctx.Node(), name: cfg.GetLogName(), wrap: wrap,
	}
	queue := batch.Open(ctx, typed, batch.Options{
		What:     "gRPC access logs",
		Interval: r.Duration("buffer_flush_interval", cfg.GetBufferFlushInterval(), time.Second),
		Size:     config.Count(cfg.GetBufferSizeBytes(), batch.LogSize),
		Sent:     ctx.Stats().Counter("access_logs.grpc_access_log.logs_written"),
		Dropped:  ctx.Stats().Counter("access_logs.grpc_access_log.logs_dropped"),
		Send:     s.send, Stop: s.stop,
	})
	return queue, &common{state: cfg.GetFilterStateObjectsToLog(), tags: telemetry.NewTags(cfg.GetCustomTags(), ctx.Operators, r)}
}

// sender keeps one stream open, as Envoy does: the service never answers a message.
type sender struct {
	service *callout.GRPC
	node    *corev3.Node
	name    string
	wrap    func([][]byte) *alsv3.StreamAccessLogsMessage
	stream  *callout.Stream // nil until it is needed
}

func (s *sender) send(ctx context.Context, entries [][]byte) (refused int, err error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(s.service.Timeout, batch.Timeout))
	defer cancel()
	message := s.wrap(entries)
	if s.stream != nil {
		err = s.stream.Send(ctx, message)
		if err == nil {
			return 0, nil
		}
		s.stop(ctx)
		if ctx.Err() != nil {
			return 0, err
		}
	}
	message.Identifier = &alsv3.StreamAccessLogsMessage_Identifier{Node: s.node, LogName: s.name}
	s.stream = s.service.Stream("/envoy.service.accesslog.v3.AccessLogService/StreamAccessLogs")
	err = s.stream.Send(ctx, message)
	if err != nil {
		s.stop(ctx)
	}
	return 0, err
}

func (s *sender) stop(ctx context.Context) {
	if s.stream != nil {
		s.stream.Close(ctx)
		s.stream = nil
	}
}
