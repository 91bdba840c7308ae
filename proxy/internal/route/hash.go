package route

import (
	"net/http"

	"github.com/hearth/hearth/proxy/internal/stream"
	"github.com/hearth/hearth/proxy/internal/urlpath"
	"github.com/hearth/hearth/upstream"
)

// Hash applies a policy, which may be nil, to the request as it stands. See [upstream.HashPolicy.Hash].
func Hash(p *upstream.HashPolicy, info *stream.Info, d *upstream.Downstream) (hash uint64, found bool, setCookies []string) {
	if p == nil {
		return 0, false, nil
	}
	head := &info.Request
	target := urlpath.ForTransport(head.Path)
	req := http.Request{Method: head.Method, URL: &target, Host: head.Host, Header: head.Header, RemoteAddr: info.Client.String()}
	target.Scheme = head.Scheme
	return p.Hash(&req, d)
}
