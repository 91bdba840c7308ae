package router

import (
	"cmp"
	"net/http"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/internal/accesslog"
	"github.com/hearth/hearth/proxy/stream"
)

// maxMappedBody is how many bytes the body of a mapper may have.
const maxMappedBody = 1 << 20

// replyMappers is a local_reply_config.
type replyMappers struct {
	mappers []replyMapper
	format  *stream.Template // may be nil
}

type replyMapper struct {
	applies accesslog.Filter
	status  int     // 0 leaves it
	body    *string // nil leaves it
	format  *stream.Template
	headers stream.Edits
}

func newReplyMappers(r config.Report, cfg *hcmv3.LocalReplyConfig, logs accesslog.Builder) replyMappers {
	var ms replyMappers
	if format := cfg.GetBodyFormat(); format != nil {
		ms.format = stream.NewTemplate(format, r.At("body_format"))
	}
	for i, mapper := range cfg.GetMappers() {
		ms.mappers = append(ms.mappers, newReplyMapper(r.Index("mappers", i), mapper, logs))
	}
	return ms
}

func newReplyMapper(r config.Report, cfg *hcmv3.ResponseMapper, logs accesslog.Builder) replyMapper {
	m := replyMapper{
		applies: logs.Filter(r.At("filter"), cfg.GetFilter()), status: int(cfg.GetStatusCode().GetValue()),
		headers: stream.NewAdditions(cfg.GetHeadersToAdd(), r, "headers_to_add"),
	}
	if source := cfg.GetBody(); source != nil {
		body, _ := r.DataSource("body", source, maxMappedBody)
		m.body = new(string(body))
	}
	if format := cfg.GetBodyFormatOverride(); format != nil {
		m.format = stream.NewTemplate(format, r.At("body_format_override"))
	}
	return m
}

// rewrite applies the first mapper that matches to a local reply, whose text is info.LocalReply. It returns the body, and
// the content type that goes with it.
func (ms *replyMappers) rewrite(resp *http.Response, info *stream.Info) (body, contentType string) {
	format := ms.format
	for i := range ms.mappers {
		m := &ms.mappers[i]
		if !m.applies(info) {
			continue
		}
		if m.body != nil {
			info.LocalReply = *m.body
		}
		m.headers.Apply(resp.Header, info)
		resp.StatusCode = cmp.Or(m.status, resp.StatusCode)
		info.Status, format = resp.StatusCode, cmp.Or(m.format, format)
		break
	}
	if format == nil {
		return info.LocalReply, "text/plain"
	}
	return string(format.Append(nil, info)), format.ContentType
}
