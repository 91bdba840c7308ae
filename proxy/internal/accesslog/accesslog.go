// Package accesslog writes a line for each request or connection, to files and the standard streams.
package accesslog

import (
	"cmp"
	"sync"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	filev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	streamv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/stream/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/stream"
)

// Logs are the access logs of one filter.
type Logs []log

type log struct {
	wanted   Filter
	template *stream.Template
	file     *file
}

// New builds the logs of a filter's access_log field. Their files stay open for the life of the filter.
func New(fc *lds.FilterContext, files *Files, configs []*accesslogv3.AccessLog) Logs {
	var logs Logs
	for i, cfg := range configs {
		r := fc.Report.Index("access_log", i)
		path, format := destination(r.At("typed_config"), cfg.GetTypedConfig())
		if path == "" {
			continue
		}
		l := log{wanted: NewFilter(r.At("filter"), cfg.GetFilter()), template: newTemplate(r.At("typed_config.log_format"), format)}
		if fc.Validating {
			continue
		}
		var err error
		if l.file, err = files.acquire(path, fc.Logger); err != nil {
			r.Fail("typed_config.path", err)
			continue
		}
		fc.OnClose(func() { files.release(l.file) })
		logs = append(logs, l)
	}
	return logs
}

// destination returns an empty path for a log that cannot be written.
func destination(r config.Report, cfg *anypb.Any) (string, *corev3.SubstitutionFormatString) {
	switch typeURL := config.TypeURL(cfg); typeURL {
	case "type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog":
		if m := new(streamv3.StdoutAccessLog); r.Unpack(cfg, m) {
			return stdout, m.GetLogFormat()
		}
	case "type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StderrAccessLog":
		if m := new(streamv3.StderrAccessLog); r.Unpack(cfg, m) {
			return stderr, m.GetLogFormat()
		}
	case "type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog":
		if m := new(filev3.FileAccessLog); r.Unpack(cfg, m) {
			return m.GetPath(), fileFormat(m)
		}
	default:
		r.Ignore("", "access log "+typeURL+" is skipped: only files and the standard streams are written")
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

func newTemplate(r config.Report, format *corev3.SubstitutionFormatString) *stream.Template {
	if format.GetFormat() == nil {
		format = &corev3.SubstitutionFormatString{Format: &corev3.SubstitutionFormatString_TextFormat{TextFormat: defaultFormat}}
	}
	return stream.NewLogTemplate(format, r)
}

var lines = sync.Pool{New: func() any { return new([]byte) }}

// Write logs a request or connection that has ended.
func (logs Logs) Write(info *stream.Info) {
	for _, l := range logs {
		if l.wanted(info) {
			line := lines.Get().(*[]byte)
			*line = l.template.Append((*line)[:0], info)
			l.file.write(*line)
			lines.Put(line)
		}
	}
}
