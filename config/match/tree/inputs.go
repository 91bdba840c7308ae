package tree

import (
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	xdstypev3 "github.com/cncf/xds/go/xds/type/v3"
	networkv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	sslv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/ssl/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
)

// Inputs says how Envoy's inputs are read from data of type D. A matcher that needs one which is nil has a lack.
type Inputs[D any] struct {
	// The addresses are invalid on a unix socket.
	Source, DirectSource, Destination func(D) netip.AddrPort
	// ServerName is the client's SNI, and Transport is "tls" or "raw_buffer".
	ServerName, Transport func(D) string
	// Protocols are those that the client offers.
	Protocols func(D) []string

	// URIs, DNSNames and Subject are the names in the client's certificate.
	URIs, DNSNames func(D) []string
	Subject        func(D) string

	// Metadata is the dynamic metadata, by namespace.
	Metadata func(D) map[string]*structpb.Struct
	// FilterState returns an entry, or nil.
	FilterState func(d D, key string) fmt.Stringer

	// Request and Response return the heads.
	Request, Response func(D) *match.Head
	// Status is the response's, and LocalReply says that the proxy made it.
	Status     func(D) int
	LocalReply func(D) bool

	// Expression compiles the expression of a CelMatcher, at which the report stands. It never returns nil.
	Expression func(*xdstypev3.CelExpression, config.Report) func(D) bool
}

// input is a compiled input, of one of three kinds. The zero value is none.
type input[D any] struct {
	text       func(D) (string, bool)
	ip         func(D) netip.Addr // beside text, which it saves printing and parsing
	value      func(D) *structpb.Value
	attributes bool // for CEL
}

// address reads an input of text as an IP address, which is invalid if the text is none.
func (in input[D]) address() func(D) netip.Addr {
	if in.ip != nil {
		return in.ip
	}
	return func(d D) netip.Addr {
		text, _ := in.text(d)
		ip, err := netip.ParseAddr(text)
		if err != nil {
			return netip.Addr{}
		}
		return ip.Unmap().WithZone("")
	}
}

func (in Inputs[D]) input(cfg *xdscorev3.TypedExtensionConfig, r config.Report) (found input[D], ok bool) {
	typ := config.TypeName(cfg.GetTypedConfig())
	if linked, err := protoregistry.GlobalTypes.FindMessageByName(typ); err == nil {
		m := linked.New().Interface()
		if !r.At("typed_config").Unpack(cfg.GetTypedConfig(), m) {
			return found, false
		}
		found = in.read(m)
	}
	ok = found.text != nil || found.value != nil || found.attributes
	if !ok {
		r.UnsupportedExtension("", cfg.GetName(), typ)
	}
	return found, ok
}

func (in Inputs[D]) read(m proto.Message) input[D] {
	switch m := m.(type) {
	case *networkv3.SourceIPInput:
		return ipOf(in.Source)
	case *networkv3.DirectSourceIPInput:
		return ipOf(in.DirectSource)
	case *networkv3.DestinationIPInput:
		return ipOf(in.Destination)
	case *networkv3.SourcePortInput:
		return textOf(in.Source, port)
	case *networkv3.DestinationPortInput:
		return textOf(in.Destination, port)
	case *networkv3.SourceTypeInput:
		return in.sourceType()
	case *networkv3.ServerNameInput:
		return textOf(in.ServerName, unlessEmpty)
	case *networkv3.TransportProtocolInput:
		return textOf(in.Transport, unlessEmpty)
	case *networkv3.ApplicationProtocolInput:
		return textOf(in.Protocols, func(list []string) (string, bool) { return "'" + strings.Join(list, "','") + "'", len(list) > 0 })
	case *networkv3.FilterStateInput:
		return in.filterState(m.GetKey())
	case *networkv3.DynamicMetadataInput:
		return in.metadata(m)
	case *sslv3.UriSanInput:
		return textOf(in.URIs, joined)
	case *sslv3.DnsSanInput:
		return textOf(in.DNSNames, joined)
	case *sslv3.SubjectInput:
		return textOf(in.Subject, unlessEmpty)
	case *matcherv3.HttpRequestHeaderMatchInput:
		return header(in.Request, m.GetHeaderName())
	case *matcherv3.HttpResponseHeaderMatchInput:
		return header(in.Response, m.GetHeaderName())
	case *matcherv3.HttpRequestQueryParamMatchInput:
		return textOf(in.Request, func(h *match.Head) (string, bool) { return parameter(h.Path, m.GetQueryParam()) })
	case *matcherv3.HttpResponseStatusCodeMatchInput:
		return textOf(in.Status, func(status int) (string, bool) { return strconv.Itoa(status), status != 0 })
	case *matcherv3.HttpResponseStatusCodeClassMatchInput:
		return textOf(in.Status, func(status int) (string, bool) { return strconv.Itoa(status/100) + "xx", status != 0 })
	case *matcherv3.HttpResponseLocalReplyMatchInput:
		return textOf(in.LocalReply, func(local bool) (string, bool) { return strconv.FormatBool(local), true })
	case *xdsmatcherv3.HttpAttributesCelMatchInput:
		return input[D]{attributes: in.Expression != nil}
	}
	return input[D]{}
}

func textOf[D, V any](get func(D) V, text func(V) (string, bool)) input[D] {
	if get == nil {
		return input[D]{}
	}
	return input[D]{text: func(d D) (string, bool) { return text(get(d)) }}
}

func ipOf[D any](get func(D) netip.AddrPort) input[D] {
	in := textOf(get, func(a netip.AddrPort) (string, bool) { return a.Addr().String(), a.IsValid() })
	in.ip = func(d D) netip.Addr { return get(d).Addr() }
	return in
}

func port(a netip.AddrPort) (string, bool) { return strconv.Itoa(int(a.Port())), a.IsValid() }

func unlessEmpty(text string) (string, bool) { return text, text != "" }

func joined(list []string) (string, bool) { return strings.Join(list, ","), len(list) > 0 }

func header[D any](get func(D) *match.Head, name string) input[D] {
	key := match.NewName(name)
	return textOf(get, func(h *match.Head) (string, bool) { return h.Get(key) })
}

// parameter returns the first value of a query parameter. Unlike a route's matcher, this input decodes names and values.
func parameter(target, name string) (string, bool) {
	_, query, _ := strings.Cut(target, "?")
	for pair := range strings.SplitSeq(query, "&") {
		if key, value, _ := strings.Cut(pair, "="); decoded(key) == name {
			return decoded(value), true
		}
	}
	return "", false
}

// decoded resolves each escape that is well formed, so that a broken one cannot hide the others.
func decoded(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	var b strings.Builder
	for ; text != ""; text = text[1:] {
		if text[0] == '%' && len(text) >= 3 {
			if plain, err := url.PathUnescape(text[:3]); err == nil {
				b.WriteString(plain)
				text = text[2:]
				continue
			}
		}
		b.WriteByte(text[0])
	}
	return b.String()
}

func (in Inputs[D]) sourceType() input[D] {
	if in.Source == nil || in.Destination == nil {
		return input[D]{}
	}
	return input[D]{text: func(d D) (string, bool) { return "local", match.IsLocal(in.Source(d).Addr(), in.Destination(d).Addr()) }}
}

func (in Inputs[D]) filterState(key string) input[D] {
	if in.FilterState == nil {
		return input[D]{}
	}
	return input[D]{text: func(d D) (string, bool) {
		if entry := in.FilterState(d, key); entry != nil {
			return entry.String(), true
		}
		return "", false
	}}
}

func (in Inputs[D]) metadata(m *networkv3.DynamicMetadataInput) input[D] {
	if in.Metadata == nil {
		return input[D]{}
	}
	namespace, path := m.GetFilter(), make([]string, len(m.GetPath()))
	for i, segment := range m.GetPath() {
		path[i] = segment.GetKey()
	}
	return input[D]{value: func(d D) *structpb.Value { return match.Lookup(in.Metadata(d), namespace, path...) }}
}
