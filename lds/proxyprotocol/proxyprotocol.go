// Package proxyprotocol is Envoy's listener filter for the PROXY protocol, by which a load balancer names its client.
//
// The header's source becomes the connection's [lds.Conn.Source], and its destination the [lds.Conn.OriginalDst]. Whoever
// can connect can claim any address, so only the load balancer should be able to.
package proxyprotocol

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	proxyprotocolv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/proxy_protocol/v3"
	"github.com/pires/go-proxyproto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/listen"
	"github.com/hearth/hearth/lds"
)

const (
	message          = "envoy.extensions.filters.listener.proxy_protocol.v3.ProxyProtocol"
	defaultNamespace = "envoy.filters.listener.proxy_protocol"

	// TypeURL is the key for [Factory] among a server's filters.
	TypeURL = "type.googleapis.com/" + message
)

// Fields judges the filter's configuration.
var Fields = &config.Fields{Rules: []config.Rule{
	{
		Message: message, Works: "rules allow_requests_without_proxy_protocol disallowed_versions stat_prefix",
		Ignored: "pass_through_tlvs", // inert, since a cluster that would send them on is a lack
		OffOnly: "tlv_location",
	},
	{Message: message + ".Rule", Works: "tlv_type on_tlv_present"},
	{Message: message + ".KeyValuePair", Works: "metadata_namespace key value_string_encoding"},
}}

// Factory returns the filter's factory.
func Factory() lds.Factory { return lds.ListenerFilter(build) }

type filter struct {
	optional bool
	rules    map[proxyproto.PP2Type]*proxyprotocolv3.ProxyProtocol_KeyValuePair
	versions [versionCount]versionSettings

	missingAllowed, missingRefused *atomic.Uint64
}

type versionSettings struct {
	disallowed             bool
	found, refused, errors *atomic.Uint64
}

func build(fc *lds.FilterContext, typed *anypb.Any) (lds.Inspector, error) {
	r, cfg := fc.Report.With(Fields), new(proxyprotocolv3.ProxyProtocol)
	if !r.Unpack(typed, cfg) {
		return nil, nil
	}
	scope := fc.Stats()
	counter := func(name string, values ...string) *atomic.Uint64 {
		if prefix := cfg.GetStatPrefix(); prefix != "" {
			return scope.Counter("proxy_proto.{envoy_proxy_protocol_prefix}."+name, append([]string{prefix}, values...)...)
		}
		return scope.Counter("proxy_proto."+name, values...)
	}
	f := &filter{
		optional: cfg.GetAllowRequestsWithoutProxyProtocol(), rules: map[proxyproto.PP2Type]*proxyprotocolv3.ProxyProtocol_KeyValuePair{},
		missingAllowed: counter("not_found_allowed"), missingRefused: counter("not_found_disallowed"),
	}
	for v, label := range [versionCount]string{"v1", "v2"} {
		const name = "versions.{envoy_proxy_protocol_version}."
		f.versions[v] = versionSettings{found: counter(name+"found", label), refused: counter(name+"disallowed", label), errors: counter(name+"error", label)}
	}
	for i, v := range cfg.GetDisallowedVersions() {
		switch v {
		case corev3.ProxyProtocolConfig_V1:
			f.versions[version1].disallowed = true
		case corev3.ProxyProtocolConfig_V2:
			f.versions[version2].disallowed = true
		default:
			r.Index("disallowed_versions", i).Invalid("", "there is no version %d", v)
		}
	}
	if f.versions[version1].disallowed && f.versions[version2].disallowed {
		r.Invalid("disallowed_versions", "at least one version must be allowed")
	}
	for _, rule := range cfg.GetRules() {
		f.rules[proxyproto.PP2Type(rule.GetTlvType())] = rule.GetOnTlvPresent()
	}
	return f.inspect, nil
}

var (
	errMissing    = errors.New("the client sent no PROXY protocol header")
	errDisallowed = errors.New("the client sent a disallowed version of the PROXY protocol")
)

func (f *filter) inspect(conn *lds.Conn) error {
	var found frame
	err := conn.Peek(maxHeader, func(data []byte) (decided bool) {
		found, decided = measure(data)
		return decided || found.signed && f.versions[found.version].disallowed
	})
	v := &f.versions[found.version]
	switch {
	case err != nil:
		return err
	case f.optional && (!found.signed || v.disallowed):
		f.missingAllowed.Add(1)
		return nil
	case !found.signed:
		f.missingRefused.Add(1)
		return errMissing
	case v.disallowed:
		v.refused.Add(1)
		return errDisallowed
	}
	if err := f.consume(conn, found); err != nil {
		v.errors.Add(1)
		return fmt.Errorf("bad PROXY protocol header: %w", err)
	}
	v.found.Add(1)
	return nil
}

// consume takes the header, and no byte more, from the connection.
func (f *filter) consume(conn *lds.Conn, found frame) error {
	if found.size == 0 {
		return errTooLong
	}
	wire := make([]byte, found.size)
	if _, err := io.ReadFull(conn, wire); err != nil {
		return err
	}
	h, err := parse(wire)
	if err != nil {
		return err
	}
	conn.Source = h.source
	if h.destination.IsValid() && h.destination != listen.IPOf(conn.LocalAddr()) {
		conn.OriginalDst = h.destination
	}
	for _, tlv := range h.tlvs {
		if rule := f.rules[tlv.Type]; rule != nil {
			note(conn, rule, tlv.Value)
		}
	}
	return nil
}

// note puts a value into the connection's metadata. As in Envoy, the first for a key stays.
func note(conn *lds.Conn, rule *proxyprotocolv3.ProxyProtocol_KeyValuePair, value []byte) {
	namespace := cmp.Or(rule.GetMetadataNamespace(), defaultNamespace)
	if conn.Metadata == nil {
		conn.Metadata = map[string]*structpb.Struct{}
	}
	if conn.Metadata[namespace].GetFields() == nil {
		conn.Metadata[namespace] = &structpb.Struct{Fields: map[string]*structpb.Value{}}
	}
	fields := conn.Metadata[namespace].Fields
	switch {
	case fields[rule.GetKey()] != nil:
	case rule.GetValueStringEncoding() == proxyprotocolv3.ProxyProtocol_KeyValuePair_BASE64:
		fields[rule.GetKey()] = structpb.NewStringValue(base64.StdEncoding.EncodeToString(value))
	default:
		fields[rule.GetKey()] = structpb.NewStringValue(sanitize(value))
	}
}

// sanitize puts "!" for each byte that is not part of valid UTF-8.
func sanitize(value []byte) string {
	var text strings.Builder
	for len(value) > 0 {
		r, size := utf8.DecodeRune(value)
		if r == utf8.RuneError && size == 1 {
			r = '!'
		}
		text.WriteRune(r)
		value = value[size:]
	}
	return text.String()
}
