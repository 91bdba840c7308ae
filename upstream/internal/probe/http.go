package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"net/http"
	"slices"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/upstream/extension"
)

// userAgent is how applications tell checks from traffic.
const userAgent = "Envoy/HC"

// request is the same for every host, apart from its authority.
type request struct {
	method, path string
	header       http.Header
	body         []byte
	keep         int // how many bytes of the response's body matter
}

type reply struct {
	status int
	header http.Header // with the trailers of HTTP/2
	body   []byte      // its beginning
}

type httpProber struct {
	request
	host      string
	h2, alpn  bool
	receive   blocks
	expected  statuses
	retriable statuses
	service   *match.String
}

// HTTP builds the check that sends a request over HTTP/1.1 or HTTP/2.
func HTTP(x extension.Context, r config.Report) extension.Probe {
	m, r := x.Cluster.GetHealthChecks()[0].GetHttpHealthCheck(), r.At("http_health_check")
	p := &httpProber{
		request:   request{method: http.MethodGet, path: m.GetPath(), header: http.Header{"User-Agent": {userAgent}}, body: parseSend(m.GetSend(), r)},
		host:      m.GetHost(),
		h2:        m.GetCodecClientType() == typev3.CodecClientType_HTTP2,
		alpn:      m.GetUseAlpnProtocol(),
		expected:  parseStatuses(m.GetExpectedStatuses(), r, "expected_statuses"),
		retriable: parseStatuses(m.GetRetriableStatuses(), r, "retriable_statuses"),
	}
	if p.expected == nil {
		p.expected = statuses{{200, 201}}
	}
	if m.GetMethod() != corev3.RequestMethod_METHOD_UNSPECIFIED {
		p.method = m.GetMethod().String()
	}
	if len(p.body) > 0 && slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodDelete, http.MethodTrace}, p.method) {
		r.Invalid("send", "a %s request has no body", p.method)
	}
	if strings.ContainsFunc(p.path, func(c rune) bool { return c <= ' ' }) {
		r.Invalid("path", "contains white space or a control character")
	}
	if m.GetCodecClientType() == typev3.CodecClientType_HTTP3 {
		r.Unsupported("codec_client_type", "HTTP/3")
	}
	if m.GetServiceNameMatcher() != nil {
		p.service = new(match.NewString(m.GetServiceNameMatcher(), r.At("service_name_matcher")))
	}
	room := 1024
	if size := m.GetResponseBufferSize(); size != nil {
		room = int(min(cmp.Or(size.GetValue(), maxResponseBytes), maxResponseBytes))
	}
	p.receive = parseReceive(m.GetReceive(), room, r)
	if p.receive != nil {
		p.keep = room
	}
	for _, name := range m.GetRequestHeadersToRemove() {
		p.header.Del(name)
	}
	addHeaders(p.header, m.GetRequestHeadersToAdd(), r, "request_headers_to_add")
	return extension.Probe{Check: p.check, ALPN: p.defaultALPN()}
}

func addHeaders(h http.Header, options []*corev3.HeaderValueOption, r config.Report, field string) {
	for i, o := range options {
		at := r.Index(field, i)
		name, value := o.GetHeader().GetKey(), cmp.Or(o.GetHeader().GetValue(), string(o.GetHeader().GetRawValue()))
		if !httpguts.ValidHeaderFieldName(name) || strings.EqualFold(name, "host") || !httpguts.ValidHeaderFieldValue(value) {
			at.Invalid("header", "%q cannot be set to this value", name)
		}
		if strings.Contains(strings.ReplaceAll(value, "%%", ""), "%") {
			at.Unsupported("header.value", "% operators in the headers of a health check")
		}
		value = strings.ReplaceAll(value, "%%", "%")
		action := config.AppendAction(o, at)
		if value != "" || o.GetKeepEmptyValue() {
			config.AddHeader(h, http.CanonicalHeaderKey(name), []string{value}, action)
		}
	}
}

// statuses is a list of half-open ranges.
type statuses [][2]int64

func parseStatuses(ranges []*typev3.Int64Range, r config.Report, field string) (s statuses) {
	for i, m := range ranges {
		if m.GetStart() < 100 || m.GetEnd() > 600 || m.GetStart() >= m.GetEnd() {
			r.Index(field, i).Invalid("", "[%d, %d) is not a range within [100, 600)", m.GetStart(), m.GetEnd())
		}
		s = append(s, [2]int64{m.GetStart(), m.GetEnd()})
	}
	return s
}

func (s statuses) contain(status int) bool {
	return slices.ContainsFunc(s, func(r [2]int64) bool { return r[0] <= int64(status) && int64(status) < r[1] })
}

func (p *httpProber) defaultALPN() []string {
	switch {
	case p.alpn:
		return []string{"h2", "http/1.1"}
	case p.h2:
		return []string{"h2"}
	}
	return []string{"http/1.1"}
}

func (p *httpProber) check(ctx context.Context, t extension.Target) (extension.Verdict, error) {
	l, err := t.Connect()
	if err != nil {
		return extension.Verdict{}, err
	}
	exchange, agreed := exchangeHTTP1, ""
	if p.alpn {
		agreed = tlsState(l).NegotiatedProtocol
	}
	if agreed == "h2" || p.h2 && agreed != "http/1.1" {
		exchange = exchangeHTTP2
	}
	got, err := exchange(ctx, l, &p.request, authority(t.Hostname, p.host, t.Cluster))
	if err != nil {
		return extension.Verdict{}, err
	}
	return p.judge(got), nil
}

func (p *httpProber) judge(got reply) (v extension.Verdict) {
	switch missing, _ := p.receive.consume(got.body); {
	case missing != nil:
		v.Failure = "status " + strconv.Itoa(got.status) + ", without the expected body"
	case !p.expected.contain(got.status):
		v.Failure, v.Retriable = "status "+strconv.Itoa(got.status), p.retriable.contain(got.status)
	case p.service != nil:
		v.VerifiedCluster = true
		if !p.service.Match(got.header.Get("X-Envoy-Upstream-Healthchecked-Cluster")) {
			v.Failure = "the host belongs to another service"
		}
	}
	if v.Failure != "" {
		v.HTTPStatus = got.status
	}
	v.Excluded = got.header["X-Envoy-Immediate-Health-Check-Fail"] != nil
	v.Degraded = got.header["X-Envoy-Degraded"] != nil
	return v
}

// tlsState is zero for plaintext.
func tlsState(l *extension.Link) tls.ConnectionState {
	if secure, ok := l.Conn.(*tls.Conn); ok {
		return secure.ConnectionState()
	}
	return tls.ConnectionState{}
}

// authority returns the first name that is set. A cluster's name can have characters that a host's cannot.
func authority(names ...string) string {
	return strings.Map(func(c rune) rune {
		if !httpio.ValidHost(string(c)) {
			return '_'
		}
		return c
	}, cmp.Or(names...))
}
