// Package buffer is Envoy's buffer filter, which holds a request until all of its body has come.
package buffer

import (
	"net/http"
	"strconv"

	bufferv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/buffer/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
)

var fields = &config.Fields{Rules: []config.Rule{
	{Message: "envoy.extensions.filters.http.buffer.v3.Buffer", Works: "max_request_bytes"},
	{Message: "envoy.extensions.filters.http.buffer.v3.BufferPerRoute", Works: "disabled buffer"},
}}

var tooLarge = &filter.Reply{Status: http.StatusRequestEntityTooLarge, Body: "Payload Too Large", Details: "request_payload_too_large"}

// Definition returns the filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(bufferv3.Buffer)), Fields: fields, Denies: true, Build: build}
}

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	cfg := new(bufferv3.Buffer)
	if !ctx.Report.Unpack(typed, cfg) {
		return nil
	}
	refused := ctx.Counter("http", ctx.StatPrefix, "downstream_rq_too_large")
	hooks := func(cfg *bufferv3.Buffer) filter.Hooks {
		limit := int64(cfg.GetMaxRequestBytes().GetValue())
		return filter.Hooks{Request: func(x *filter.Exchange) *filter.Reply {
			reply := hold(x, limit)
			if reply == tooLarge {
				refused.Add(1)
			}
			return reply
		}, Explain: func(x *filter.Exchange) filter.Verdict { return explain(x, limit) }}
	}
	return &filter.Filter{Hooks: hooks(cfg), PerRoute: func(r config.Report, typed *anypb.Any, _ filter.Level) *filter.Filter {
		route := new(bufferv3.BufferPerRoute)
		if !r.Unpack(typed, route) || route.GetDisabled() {
			return new(filter.Filter)
		}
		return &filter.Filter{Hooks: hooks(route.GetBuffer())}
	}}
}

// explain goes by the Content-Length header, since a dry run has no body.
func explain(x *filter.Exchange, limit int64) filter.Verdict {
	v := filter.Verdict{Text: "refuses a body of more than " + strconv.FormatInt(limit, 10) + " bytes"}
	if length, err := strconv.ParseInt(x.Request.Header.Get("Content-Length"), 10, 64); err == nil && length > limit {
		v.Reply = tooLarge
	}
	return v
}

func hold(x *filter.Exchange, limit int64) *filter.Reply {
	req := x.Request
	switch {
	case req.Body == http.NoBody, req.Method == http.MethodConnect, req.Header["Upgrade"] != nil: // a tunnel has no end to wait for
		return nil
	case req.ContentLength > limit:
		return tooLarge
	}
	body, whole, err := x.BufferBody(limit)
	switch {
	case err != nil:
		return filter.BodyFailure(err)
	case !whole:
		return tooLarge
	case req.ContentLength < 0 && len(req.Trailer) == 0: // in HTTP/1.1 a length would cost the trailers
		req.ContentLength, req.TransferEncoding = int64(len(body)), nil
		req.Header.Set("Content-Length", strconv.Itoa(len(body)))
	}
	return nil
}
