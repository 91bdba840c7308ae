// Package statefulsession is Envoy's stateful_session filter, which keeps a client on one host by naming the host in a
// cookie or a header.
package statefulsession

import (
	"net/http"
	"net/netip"
	"sync/atomic"

	sessionv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/stateful_session/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

var fields = &config.Fields{Rules: []config.Rule{
	{Message: "envoy.extensions.filters.http.stateful_session.v3.StatefulSession", Works: "session_state strict stat_prefix"},
	{Message: "envoy.extensions.filters.http.stateful_session.v3.StatefulSessionPerRoute", Works: "disabled stateful_session"},
	{Message: "envoy.config.core.v3.TypedExtensionConfig", Works: "name typed_config"},
	{Message: "envoy.extensions.http.stateful_session.header.v3.HeaderBasedSessionState", Works: "name"},
	{Message: "envoy.extensions.http.stateful_session.cookie.v3.CookieBasedSessionState", Works: "cookie"},
	{Message: "envoy.type.http.v3.Cookie", Works: "name ttl path attributes"},
	{Message: "envoy.type.http.v3.CookieAttribute", Works: "name value"},
}}

// Definition returns the filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(sessionv3.StatefulSession)), Fields: fields, KeepsNothing: true, Build: build}
}

// carrier takes a host's address to the client and back.
type carrier interface {
	// read returns the address that a request names, if any. It reports false for a request that is outside the session.
	read(*filter.Exchange) (address string, ok bool)
	write(response http.Header, address string)
}

type sessions struct {
	carrier
	strict bool
	state  filter.Slot[*session]

	routed, failedOpen, failedClosed, none *atomic.Uint64
}

// session is the host that one request has asked for. It is invalid for a new client.
type session struct{ host netip.AddrPort }

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	cfg := new(sessionv3.StatefulSession)
	if !ctx.Report.Unpack(typed, cfg) {
		return nil
	}
	counter := uncounted
	if prefix := cfg.GetStatPrefix(); prefix != "" {
		counter = func(name string) *atomic.Uint64 {
			return ctx.Counter("http", ctx.StatPrefix, "stateful_session."+prefix+"."+name)
		}
	}
	return &filter.Filter{Hooks: newHooks(cfg, ctx.Report, counter), PerRoute: func(r config.Report, typed *anypb.Any, _ filter.Level) *filter.Filter {
		cfg := new(sessionv3.StatefulSessionPerRoute)
		r.Unpack(typed, cfg)
		return &filter.Filter{Hooks: newHooks(cfg.GetStatefulSession(), r.At("stateful_session"), uncounted)}
	}}
}

func uncounted(string) *atomic.Uint64 { return new(atomic.Uint64) }

func newHooks(cfg *sessionv3.StatefulSession, r config.Report, counter func(string) *atomic.Uint64) filter.Hooks {
	if cfg.GetSessionState() == nil {
		return filter.Hooks{}
	}
	s := &sessions{
		carrier: newCarrier(cfg.GetSessionState(), r.At("session_state")), strict: cfg.GetStrict(),
		routed: counter("routed"), failedOpen: counter("failed_open"), failedClosed: counter("failed_closed"), none: counter("no_session"),
	}
	return filter.Hooks{Request: s.request, Response: s.response, Explain: s.explain}
}

func (s *sessions) explain(x *filter.Exchange) filter.Verdict {
	v := filter.Verdict{Text: "finds no session", Reply: s.request(x)}
	if asked := s.state.Get(x); asked != nil && asked.host.IsValid() {
		v.Text = "asks for the session's host, " + asked.host.String()
	}
	return v
}

func (s *sessions) request(x *filter.Exchange) *filter.Reply {
	address, ok := s.read(x)
	if !ok {
		return nil
	}
	host, _ := netip.ParseAddrPort(address) // what is no address is no host's either
	if address != "" {
		x.Hint.Override = &upstream.Override{Address: host, Strict: s.strict}
	}
	s.state.Set(x, &session{host})
	return nil
}

func (s *sessions) response(x *filter.Exchange, resp *http.Response) {
	switch asked := s.state.Get(x); {
	case x.Host == nil:
		if s.strict && x.HasFlag(stream.NoHealthyUpstream) {
			s.failedClosed.Add(1)
		}
	case asked == nil:
		s.none.Add(1)
	case asked.host.String() == x.Host.Addr().String():
		s.routed.Add(1)
	case asked.host.IsValid():
		s.failedOpen.Add(1)
		s.write(resp.Header, x.Host.Addr().String())
	default:
		s.none.Add(1)
		s.write(resp.Header, x.Host.Addr().String())
	}
}
