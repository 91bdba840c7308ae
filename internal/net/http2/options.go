package http2

import (
	"math"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	h2 "golang.org/x/net/http2"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/httpio"
)

// Options is how one side speaks HTTP/2. [ReadOptions] makes it, and its caller then sets what comes from other messages.
// It does not change once a connection has it.
type Options struct {
	// MaxHeaderBytes and MaxHeaders limit each head, and the trailers, that the peer sends.
	MaxHeaderBytes, MaxHeaders int
	// StreamErrors confines a malformed message to its stream. Otherwise the connection takes no further streams.
	StreamErrors bool
	// FlushTimeout is how long a server that ends in good form may take to write what its streams have left. 0 is no limit.
	FlushTimeout time.Duration
	// MostlyIdle keeps no goroutine for writing. Each burst of frames then starts one.
	MostlyIdle bool

	tableSize        uint32
	maxStreams       uint32
	streamWindow     uint32 // 0 for one that starts small and grows
	connectionWindow uint32
	allowConnect     bool
	asciiValues      bool
	custom           []h2.Setting

	maxFrames, maxControlFrames     int
	maxEmptyFrames                  int64
	maxPriorities, maxWindowUpdates float64
	resetBurst, resetRate           float64

	pingInterval, pingTimeout, pingWhenQuiet time.Duration // 0 for none
	pingJitter                               float64       // a share of the interval
}

// ReadOptions reads m, at which r stands, with Envoy's defaults. A nil m gives those.
func ReadOptions(r config.Report, m *corev3.Http2ProtocolOptions) *Options {
	o := &Options{
		MaxHeaderBytes: httpio.DefaultMaxHeaderBytes,
		MaxHeaders:     httpio.DefaultMaxHeaders,
		StreamErrors:   config.Or(m.GetOverrideStreamErrorOnInvalidHttpMessage(), m.GetStreamErrorOnInvalidHttpMessaging()),

		tableSize:        config.Or(m.GetHpackTableSize(), uint32(initialTableSize)),
		maxStreams:       config.Or(m.GetMaxConcurrentStreams(), uint32(1024)),
		streamWindow:     m.GetInitialStreamWindowSize().GetValue(),
		connectionWindow: config.Or(m.GetInitialConnectionWindowSize(), uint32(24<<20)),
		allowConnect:     m.GetAllowConnect(),
		asciiValues:      m.GetDisallowObsText().GetValue(),

		maxFrames:        config.Count(m.GetMaxOutboundFrames(), 10000),
		maxControlFrames: config.Count(m.GetMaxOutboundControlFrames(), 1000),
		maxEmptyFrames:   int64(config.Count(m.GetMaxConsecutiveInboundFramesWithEmptyPayload(), 1)),
		maxPriorities:    float64(config.Count(m.GetMaxInboundPriorityFramesPerStream(), 100)),
		maxWindowUpdates: float64(config.Count(m.GetMaxInboundWindowUpdateFramesPerDataFrameSent(), 10)),
		resetBurst:       float64(config.Or(m.GetStreamResetBurst(), uint64(1000))),
		resetRate:        float64(config.Or(m.GetStreamResetRate(), uint64(33))),
	}
	if k := m.GetConnectionKeepalive(); k != nil {
		at := r.At("connection_keepalive")
		o.pingInterval = at.Duration("interval", k.GetInterval(), 0)
		o.pingTimeout = at.Duration("timeout", k.GetTimeout(), 0)
		o.pingWhenQuiet = at.Duration("connection_idle_interval", k.GetConnectionIdleInterval(), 0)
		o.pingJitter = config.Or(k.GetIntervalJitter(), 15.0) / 100
	}
	if len(m.GetCustomSettingsParameters()) > 0 {
		o.readCustom(r, m)
	}
	return o
}

func (o *Options) readCustom(r config.Report, m *corev3.Http2ProtocolOptions) {
	seen := map[h2.SettingID]uint32{}
	for i, parameter := range m.GetCustomSettingsParameters() {
		at := r.Index("custom_settings_parameters", i)
		s := h2.Setting{ID: h2.SettingID(parameter.GetIdentifier().GetValue()), Val: parameter.GetValue().GetValue()}
		if earlier, repeated := seen[s.ID]; repeated {
			if earlier != s.Val {
				at.Invalid("value", "differs from an earlier one for %v", s.ID)
			}
			continue
		}
		seen[s.ID] = s.Val
		switch {
		case s.ID == h2.SettingEnablePush && s.Val == 0, s.ID == h2.SettingMaxFrameSize && s.Val == maxFrameLen:
		case s.ID == h2.SettingEnablePush, s.ID == h2.SettingEnableConnectProtocol, s.Valid() != nil:
			at.Invalid("identifier", "%v cannot be set to %d here", s.ID, s.Val)
		case s.ID == h2.SettingHeaderTableSize && m.GetHpackTableSize() != nil,
			s.ID == h2.SettingMaxConcurrentStreams && m.GetMaxConcurrentStreams() != nil,
			s.ID == h2.SettingInitialWindowSize && m.GetInitialStreamWindowSize() != nil:
			at.Invalid("identifier", "%v is also set by its own field", s.ID)
		case s.ID == h2.SettingMaxFrameSize, s.ID == h2.SettingInitialWindowSize && s.Val < initialWindow,
			s.ID == h2.SettingMaxConcurrentStreams && s.Val == 0:
			at.Unsupported("value", "this value of "+s.ID.String())
		case s.ID == h2.SettingHeaderTableSize:
			o.tableSize = s.Val
		case s.ID == h2.SettingMaxConcurrentStreams:
			o.maxStreams = min(s.Val, math.MaxInt32)
		case s.ID == h2.SettingInitialWindowSize:
			o.streamWindow = s.Val
		default:
			o.custom = append(o.custom, s)
		}
	}
}

// MaxStreams is the most requests that a connection carries at a time, whatever the peer allows.
func (o *Options) MaxStreams() int { return int(o.maxStreams) }

// AllowsConnect reports whether allow_connect is set. A client's connection needs only the host's consent.
func (o *Options) AllowsConnect() bool { return o.allowConnect }

func (o *Options) settings(server bool) []h2.Setting {
	first := h2.Setting{ID: h2.SettingEnablePush, Val: 0}
	if server {
		first = h2.Setting{ID: h2.SettingMaxConcurrentStreams, Val: o.maxStreams}
	}
	settings := []h2.Setting{first}
	if o.tableSize != initialTableSize {
		settings = append(settings, h2.Setting{ID: h2.SettingHeaderTableSize, Val: o.tableSize})
	}
	if o.streamWindow != 0 {
		settings = append(settings, h2.Setting{ID: h2.SettingInitialWindowSize, Val: o.streamWindow})
	}
	if o.allowConnect && server {
		settings = append(settings, h2.Setting{ID: h2.SettingEnableConnectProtocol, Val: 1})
	}
	return append(settings, o.custom...)
}
