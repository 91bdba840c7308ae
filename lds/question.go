package lds

import (
	"cmp"
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"math/big"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth/hearth/internal/net/httpio"
)

// Question describes a request that is to be explained. Only URL is needed.
type Question struct {
	// URL is an http or https one. Its host is never resolved.
	URL string
	// Method is GET by default.
	Method string
	// Header may have a Host, which takes the place of the URL's in the request.
	Header http.Header
	// Listener names the one that gets the connection. By default, the URL's host and port choose.
	Listener string
	// Peer is the URI in the client's certificate, such as a SPIFFE ID. It implies TLS, and is taken as verified.
	Peer string
	// Source is the client's address, by default 127.0.0.1.
	Source netip.Addr
	// Protocols are those that a TLS client offers, by default http/1.1.
	Protocols []string
}

// asked is a question that has been checked.
type asked struct {
	Question
	host    string
	ip      netip.Addr // invalid if host is a name
	port    uint16
	secure  bool
	client  *x509.Certificate // may be nil
	request *http.Request
}

func (q Question) check(ctx context.Context) (*asked, error) {
	u, err := url.Parse(strings.TrimSpace(q.URL))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, fmt.Errorf("url: %q is not an http or https URL with a host", q.URL)
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]), 10, 16)
	if err != nil {
		return nil, fmt.Errorf("url: %q is not a port", u.Port())
	}
	req := &http.Request{
		Method: cmp.Or(q.Method, http.MethodGet), RequestURI: u.RequestURI(), Header: http.Header{}, Body: http.NoBody,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
	}
	if !httpguts.ValidHeaderFieldName(req.Method) {
		return nil, fmt.Errorf("method: %q is not a token", req.Method)
	}
	for name, values := range q.Header {
		for _, value := range values {
			if !httpguts.ValidHeaderFieldName(name) || !httpio.ValidValue(value) {
				return nil, fmt.Errorf("header: %q has a character that HTTP does not allow in its name or value", name)
			}
			req.Header.Add(name, value)
		}
	}
	req.Host = cmp.Or(req.Header.Get("Host"), u.Host)
	req.Header.Del("Host")
	if !httpio.ValidHost(req.Host) {
		return nil, fmt.Errorf("%q is not a valid host", req.Host)
	}
	if req.Method == http.MethodConnect {
		req.RequestURI = req.Host
	}
	a := &asked{Question: q, host: u.Hostname(), port: uint16(port), secure: u.Scheme == "https" || q.Peer != "", request: req.WithContext(ctx)}
	if ip, err := netip.ParseAddr(a.host); err == nil {
		a.ip = ip.Unmap()
	}
	if q.Peer != "" {
		a.client, err = certificateOf(q.Peer)
		if err != nil {
			return nil, fmt.Errorf("peer: %w", err)
		}
	}
	return a, nil
}

// certificateOf makes up a client's certificate. Filters read names from its subjectAltName extension, and it has little else.
func certificateOf(name string) (*x509.Certificate, error) {
	uri, err := url.Parse(name)
	if err != nil || uri.Scheme == "" {
		return nil, fmt.Errorf("%q is not a URI such as spiffe://example.org/web", name)
	}
	const uriTag = 6
	names, err := asn1.Marshal([]asn1.RawValue{{Class: asn1.ClassContextSpecific, Tag: uriTag, Bytes: []byte(uri.String())}})
	return &x509.Certificate{
		SerialNumber: big.NewInt(1), URIs: []*url.URL{uri}, Extensions: []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, 17}, Value: names}},
	}, err
}
