package pool

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/hearth/hearth/internal/net/tlsconf"
)

// Downstream is what a request's sender asks of the connection. Requests share one only if theirs are equal.
type Downstream struct {
	// Source and Destination are the ends of the client's connection. Leave them zero unless the transport socket sends
	// them in a PROXY header.
	Source, Destination netip.AddrPort
	// ALPN is offered in place of the transport socket's protocols.
	ALPN ALPN
	// Used, if set, is given the socket of each attempt. It has no part in which connection is chosen.
	Used *net.Conn
}

// ALPN is lists of protocols, separated by commas, by the version of HTTP that a connection is made for. One that may
// speak either takes HTTP2. An empty list overrides nothing.
type ALPN struct{ HTTP1, HTTP2 string }

// key is what a connection is made for. Only requests with equal keys share one.
type key struct {
	protocol            protocol // never asDownstream
	http1Only           bool     // ALPN must not choose HTTP/2
	alpn                string   // separated by commas, as in Envoy's configuration
	serverName          string
	verifyName          string
	source, destination netip.AddrPort
}

func (o *Options) key(req *http.Request, down Downstream) (key, error) {
	if req.URL == nil {
		return key{}, errors.New("the request has no URL")
	}
	k := key{protocol: o.protocol, alpn: down.ALPN.HTTP2, source: down.Source, destination: down.Destination}
	switch {
	case o.protocol == useHTTP1 || o.protocol == useHTTP2:
	case len(req.Header["Upgrade"]) > 0 && !o.http2.AllowsConnect():
		k.protocol, k.http1Only = useHTTP1, o.protocol == negotiated
	case o.protocol == asDownstream && req.ProtoMajor >= 2:
		k.protocol = useHTTP2
	case o.protocol == asDownstream:
		k.protocol = useHTTP1
	}
	if k.protocol == useHTTP1 {
		k.alpn = down.ALPN.HTTP1
	}
	if o.autoSNI || o.autoSAN {
		authority := url.URL{Host: cmp.Or(req.Header.Get(o.sniHeader), req.Host, req.URL.Host)}
		name := strings.ToLower(authority.Hostname())
		if len(name) > 255 || name == "" && o.autoSAN {
			return k, errors.New("the request's authority is not a server name")
		}
		if o.autoSAN {
			k.verifyName = name
		}
		if _, err := netip.ParseAddr(name); err != nil && o.autoSNI {
			k.serverName = name
		}
	}
	return k, nil
}

func (k *key) peer() tlsconf.Peer {
	peer := tlsconf.Peer{ServerName: k.serverName, VerifyName: k.verifyName, Source: k.source, Destination: k.destination}
	peer.ALPN = slices.DeleteFunc(strings.Split(k.alpn, ","), func(p string) bool { return p == "" || p == "h2" && k.http1Only })
	switch {
	case len(peer.ALPN) > 0:
	case k.http1Only:
		peer.ALPN = []string{"http/1.1"}
	case k.protocol == useHTTP1:
		peer.DefaultALPN = []string{"http/1.1"}
	case k.protocol == useHTTP2:
		peer.DefaultALPN = []string{"h2"}
	default:
		peer.DefaultALPN = []string{"h2", "http/1.1"}
	}
	return peer
}
