package http1

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	preservecasev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/header_formatters/preserve_case/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/httpio"
)

// DefaultMaxResponseHeaderBytes is Envoy's limit on the head of a response, which is higher in HTTP/1 than in HTTP/2.
const DefaultMaxResponseHeaderBytes = 80 << 10

// Options are the settings of a connection. Connections share them, and never change them. The zero value has Envoy's
// defaults.
type Options struct {
	MaxHeaderBytes int // of the names, values and target in a head, and of trailers
	MaxHeaders     int

	Trailers           bool // read and write them; otherwise they are dropped
	AllowChunkedLength bool // beside Transfer-Encoding, drop Content-Length and do not refuse the message
	ProperCase         bool // write Content-Type, and not content-type
	PreserveCase       bool // note how the peer writes names, for the codec that passes the message on
	ForwardReason      bool // note a response's reason phrase likewise

	// For a client.
	SendAbsoluteURL bool

	// For a server.
	RefuseAbsoluteURL bool
	CustomMethods     bool
	HTTP10            bool
	HTTP10Host        string // for a request of that version that names none
}

// ReadOptions reads the settings, which may be nil. The limits are configured elsewhere, and left to the caller.
func ReadOptions(r config.Report, cfg *corev3.Http1ProtocolOptions) Options {
	o := Options{
		Trailers:           cfg.GetEnableTrailers(),
		AllowChunkedLength: cfg.GetAllowChunkedLength(),
		ProperCase:         cfg.GetHeaderKeyFormat().GetProperCaseWords() != nil,
		SendAbsoluteURL:    cfg.GetSendFullyQualifiedUrl(),
		RefuseAbsoluteURL:  cfg.GetAllowAbsoluteUrl() != nil && !cfg.GetAllowAbsoluteUrl().GetValue(),
		CustomMethods:      cfg.GetAllowCustomMethods(),
		HTTP10:             cfg.GetAcceptHttp_10(),
		HTTP10Host:         cfg.GetDefaultHostForHttp_10(),
	}
	if o.HTTP10 && o.HTTP10Host != "" && !httpio.ValidHost(o.HTTP10Host) {
		r.Invalid("default_host_for_http_10", "%q is not a host", o.HTTP10Host)
	}
	if formatter := cfg.GetHeaderKeyFormat().GetStatefulFormatter(); formatter != nil {
		o.readFormatter(r.At("header_key_format.stateful_formatter"), formatter)
	}
	return o
}

func (o *Options) readFormatter(r config.Report, formatter *corev3.TypedExtensionConfig) {
	preserve := new(preservecasev3.PreserveCaseFormatterConfig)
	if name := config.TypeName(formatter.GetTypedConfig()); name != proto.MessageName(preserve) {
		r.Unsupported("", "header formatter "+string(name))
	} else if r.At("typed_config").Unpack(formatter.GetTypedConfig(), preserve) {
		o.PreserveCase, o.ForwardReason = true, preserve.GetForwardReasonPhrase()
		o.ProperCase = preserve.GetFormatterTypeOnEnvoyHeaders() == preservecasev3.PreserveCaseFormatterConfig_PROPER_CASE
	}
}
