package http2

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/hearth/hearth/internal/net/httpio"
)

// addedFields is the room left in a request's header for what a proxy adds.
const addedFields = 4

// readRequest translates a head into the form of HTTP/1.1. It needs no lock.
func (s *serverStream) readRequest(b *block, o *Options) *violation {
	r, p := &s.request, &b.pseudo
	r.Method, r.RequestURI, r.Host, r.Scheme = p.method, p.path, p.authority, strings.ToLower(p.scheme)
	r.Proto, r.ProtoMajor, r.Began = "HTTP/2.0", 2, s.opened
	r.Header, r.Body = b.header(addedFields), http.NoBody
	if b.fault != nil {
		return b.fault
	}
	length, badLength := declaredLength(r.Header)
	if v := cmp.Or(checkPseudo(p, o), readHost(r), badLength); v != nil {
		return v
	}

	te := r.Header["Te"]
	r.EndToEnd = p.protocol == "" && r.Header["Expect"] == nil && (te == nil || len(te) == 1 && te[0] == "trailers")
	s.toHead, s.connect = p.method == http.MethodHead, p.method == http.MethodConnect
	switch {
	case length > 0 && s.connect:
		return malformed("CONNECT has no content")
	case length > 0 && b.end:
		return malformed(errBodyLength.Error())
	case p.protocol != "":
		s.upgrade = true
		r.Method = http.MethodGet
		r.Header["Connection"], r.Header["Upgrade"] = []string{"upgrade"}, []string{p.protocol}
		s.madeKey = addWebSocketKey(p.protocol, r.Header)
	case s.connect:
		r.RequestURI = r.Host
	case !b.end:
		s.requestTrailer = http.Header{}
		r.Body, r.ContentLength, r.Trailer = requestBody{body{&s.stream}}, length, s.requestTrailer
	}
	return nil
}

func checkPseudo(p *pseudoFields, o *Options) *violation {
	const usual = hasMethod | hasScheme | hasPath
	connect := p.method == http.MethodConnect
	switch {
	case !httpio.ValidName(p.method):
		return invalidField(":method is missing, or is not a token")
	case p.present&hasStatus != 0:
		return invalidField("a request has :status")
	case connect && p.present&hasProtocol == 0:
		if p.present != hasMethod|hasAuthority || !hasHostAndPort(p.authority) {
			return malformed("CONNECT takes only :authority, with a host and a port")
		}
	case p.present&hasProtocol != 0 && (!connect || !o.allowConnect):
		return malformed(":protocol needs CONNECT, and allow_connect")
	case p.present&usual != usual:
		return malformed(":scheme or :path is missing")
	case p.protocol != "" && !validProtocol(p.protocol):
		return invalidField(":protocol is not a protocol's name")
	case !validScheme(p.scheme):
		return invalidField(":scheme is not a scheme")
	case !validPath(p.method, p.path):
		return invalidField(":path does not begin with a slash")
	}
	return nil
}

// readHost leaves one authority, in r.Host.
func readHost(r *httpio.ServerRequest) *violation {
	if hosts, sent := r.Header["Host"]; sent {
		if len(hosts) > 1 || r.Host != "" && normalAuthority(r.Scheme, r.Host) != normalAuthority(r.Scheme, hosts[0]) {
			return malformed("Host comes twice, or differs from :authority")
		}
		r.Host = cmp.Or(r.Host, hosts[0])
		delete(r.Header, "Host")
	}
	if !httpio.ValidHost(r.Host) {
		return invalidField("the authority is missing, or is not a host and port")
	}
	return nil
}
