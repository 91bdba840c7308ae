package statefulsession

import (
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	cookiev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/stateful_session/cookie/v3"
	headerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/stateful_session/header/v3"
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/type/http/v3"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
)

func newCarrier(ext *corev3.TypedExtensionConfig, r config.Report) carrier {
	typed, at := ext.GetTypedConfig(), r.At("typed_config")
	switch kind := config.TypeName(typed); kind {
	case "envoy.extensions.http.stateful_session.header.v3.HeaderBasedSessionState":
		cfg := new(headerv3.HeaderBasedSessionState)
		if at.Unpack(typed, cfg) && !httpguts.ValidHeaderFieldName(cfg.GetName()) {
			at.Invalid("name", "%q is not a header's name", cfg.GetName())
		}
		return header(cfg.GetName())
	case "envoy.extensions.http.stateful_session.cookie.v3.CookieBasedSessionState":
		cfg := new(cookiev3.CookieBasedSessionState)
		at.Unpack(typed, cfg)
		return newCookie(cfg.GetCookie(), at.At("cookie"))
	default:
		r.UnsupportedExtension("typed_config", ext.GetName(), kind)
		return nil
	}
}

func decode(text string) []byte {
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil
	}
	return data
}

// header is the name of one that holds the address in base64.
type header string

func (h header) read(x *filter.Exchange) (string, bool) {
	return string(decode(x.Request.Header.Get(string(h)))), true
}

func (h header) write(response http.Header, address string) {
	response.Set(string(h), base64.StdEncoding.EncodeToString([]byte(address)))
}

// cookie holds, in base64, Envoy's message of an address and an expiry, so that sessions pass between the two proxies.
type cookie struct {
	name, path, attributes string
	ttl                    time.Duration
}

const (
	addressField protowire.Number = 1
	expiresField protowire.Number = 2 // in seconds since 1970
)

func newCookie(cfg *httpv3.Cookie, r config.Report) *cookie {
	c := &cookie{name: cfg.GetName(), path: cfg.GetPath(), ttl: r.Duration("ttl", cfg.GetTtl(), 0)}
	if c.ttl > 0 {
		c.attributes = "; Max-Age=" + strconv.Itoa(int(c.ttl.Seconds()))
	}
	if c.path != "" {
		c.attributes += "; Path=" + c.path
	}
	for _, a := range cfg.GetAttributes() {
		c.attributes += "; " + strings.TrimSuffix(a.GetName()+"="+a.GetValue(), "=")
	}
	c.attributes += "; HttpOnly"
	if !httpguts.ValidHeaderFieldName(c.name) || !httpguts.ValidHeaderFieldValue(c.attributes) {
		r.Invalid("", "its name, path or attributes cannot stand in a Set-Cookie header")
	}
	return c
}

func (c *cookie) read(x *filter.Exchange) (string, bool) {
	rest, inside := strings.CutPrefix(x.RoutedPath(), c.path)
	if !inside || rest != "" && rest[0] != '/' && !strings.HasSuffix(c.path, "/") { // the path-match of RFC 6265
		return "", false
	}
	value, _ := x.Head().Cookie(c.name)
	return addressIn(decode(value), time.Now()), true
}

// addressIn takes what is not a message for a bare address, which older Envoys wrote.
func addressIn(value []byte, now time.Time) (address string) {
	for rest := value; len(rest) > 0; {
		number, kind, size := protowire.ConsumeField(rest)
		if size < 0 {
			return string(value)
		}
		_, _, tag := protowire.ConsumeTag(rest)
		switch {
		case number == addressField && kind == protowire.BytesType:
			address, _ = protowire.ConsumeString(rest[tag:])
		case number == expiresField && kind == protowire.VarintType:
			if expires, _ := protowire.ConsumeVarint(rest[tag:]); expires != 0 && expires < uint64(now.Unix()) {
				return ""
			}
		}
		rest = rest[size:]
	}
	return address
}

func (c *cookie) write(response http.Header, address string) {
	value := protowire.AppendString(protowire.AppendTag(nil, addressField, protowire.BytesType), address)
	if c.ttl > 0 {
		value = protowire.AppendVarint(protowire.AppendTag(value, expiresField, protowire.VarintType), uint64(time.Now().Add(c.ttl).Unix()))
	}
	response.Add("Set-Cookie", c.name+`="`+base64.StdEncoding.EncodeToString(value)+`"`+c.attributes)
}
