package accesslog

import (
	"cmp"
	"sync"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	filev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	streamv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/stream/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/logfile"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
)

var lines = sync.Pool{New: func() any { return new([]byte) }}

// newLines builds a sink that writes to a file or a standard stream.
func newLines(ctx *filter.TelemetryContext, cfg *anypb.Any) func(*stream.Info) {
	path, format := destination(ctx.Report, cfg)
	if path == "" {
		return nil
	}
	template := newTemplate(ctx, format)
	if ctx.Validating || ctx.Report.Err() != nil {
		return nil
	}
	// It is never released: the reader of a named pipe may take its end for the end of the proxy.
	out, _, err := lds.Output(ctx.FilterContext, path, func() (*logfile.File, error) { return logfile.Open(path, ctx.Logger) })
	if err != nil {
		ctx.Report.Fail("path", err)
		return nil
	}
	lost := ctx.Stats().Counter("access_logs.file.logs_dropped")
	return func(info *stream.Info) {
		line := lines.Get().(*[]byte)
		*line = template.Append((*line)[:0], info)
		out.Write(*line, lost)
		lines.Put(line)
	}
}

// destination returns an empty path for a log that cannot be written.
func destination(r config.Report, cfg *anypb.Any) (string, *corev3.SubstitutionFormatString) {
	switch typeURL := config.TypeURL(cfg); typeURL {
	case "type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog":
		if m := new(streamv3.StdoutAccessLog); r.Unpack(cfg, m) {
			return logfile.Stdout, m.GetLogFormat()
		}
	case "type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StderrAccessLog":
		if m := new(streamv3.StderrAccessLog); r.Unpack(cfg, m) {
			return logfile.Stderr, m.GetLogFormat()
		}
	case "type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog":
		if m := new(filev3.FileAccessLog); r.Unpack(cfg, m) {
			return m.GetPath(), fileFormat(m)
		}
	default:
		r.Unsupported("", "the access log "+typeURL)
	}
	return "", nil
}

// fileFormat brings the deprecated fields into the present form.
func fileFormat(m *filev3.FileAccessLog) *corev3.SubstitutionFormatString {
	if fields := cmp.Or(m.GetJsonFormat(), m.GetTypedJsonFormat()); fields != nil {
		return &corev3.SubstitutionFormatString{Format: &corev3.SubstitutionFormatString_JsonFormat{JsonFormat: fields}}
	}
	if m.GetFormat() != "" {
		return &corev3.SubstitutionFormatString{Format: &corev3.SubstitutionFormatString_TextFormat{TextFormat: m.GetFormat()}}
	}
	return m.GetLogFormat()
}

const defaultFormat = `[%START_TIME%] "%REQ(:METHOD)% %REQ(X-ENVOY-ORIGINAL-PATH?:PATH)% %PROTOCOL%" ` +
	`%RESPONSE_CODE% %RESPONSE_FLAGS% %BYTES_RECEIVED% %BYTES_SENT% %DURATION% %RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)% ` +
	`"%REQ(X-FORWARDED-FOR)%" "%REQ(USER-AGENT)%" "%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%" "%UPSTREAM_HOST%"` + "\n"

func newTemplate(ctx *filter.TelemetryContext, format *corev3.SubstitutionFormatString) *stream.Template {
	if format.GetFormat() == nil {
		format = &corev3.SubstitutionFormatString{
			Format: &corev3.SubstitutionFormatString_TextFormat{TextFormat: defaultFormat}, OmitEmptyValues: format.GetOmitEmptyValues(),
		}
	}
	return stream.NewLogTemplate(format, ctx.Operators, ctx.Report.At("log_format"))
}
