package route

import (
	"net/http"
	"net/url"

	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

// Hash applies a policy, which may be nil, to the request as it stands. See [upstream.HashPolicy.Hash].
func Hash(p *upstream.HashPolicy, info *stream.Info, d *upstream.Downstream) (hash uint64, found bool, setCookies []string) {
	if p == nil {
		return 0, false, nil
	}
	head := info.Head()
	target := url.URL{Scheme: head.Scheme, Opaque: head.Path}
	req := http.Request{Method: head.Method, URL: &target, Host: head.Host, Header: head.Header, RemoteAddr: info.Client.String()}
	return p.HashWithState(&req, d, info.Hashable)
}
