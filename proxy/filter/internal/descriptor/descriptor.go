// Package descriptor turns a request into the descriptors that a list of rate_limits asks for. The local and the global
// rate limit filter both use it.
package descriptor

import (
	"math"
	"strconv"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/internal/telemetry"
	"github.com/hearth/hearth/proxy/stream"
)

const maxHits = 1e9

// Limit is a compiled RateLimit: the recipe for one descriptor.
type Limit struct {
	Stage      uint32
	DisableKey string
	// AtEnd says that the descriptor is counted when the exchange is over, and limits only later ones.
	AtEnd bool

	actions    []action
	headers    routev3.RateLimit_XRateLimitOption
	override   *routev3.RateLimit_Override
	hits       *routev3.RateLimit_HitsAddend
	hitsFormat *stream.Format
}

// Compile reads a repeated field of the message at which the report stands. The source is the node's cluster.
func Compile(configs []*routev3.RateLimit, source string, r config.Report, field string) (limits []*Limit) {
	for i, cfg := range configs {
		r := r.Index(field, i)
		l := &Limit{
			Stage: cfg.GetStage().GetValue(), DisableKey: cfg.GetDisableKey(), AtEnd: cfg.GetApplyOnStreamDone(),
			headers: cfg.GetXRatelimitOption(), override: cfg.GetLimit(), hits: cfg.GetHitsAddend(),
		}
		for j, a := range cfg.GetActions() {
			l.actions = append(l.actions, newAction(a, source, r.Index("actions", j)))
		}
		format := l.hits.GetFormat()
		if l.hits != nil && (format == "") == (l.hits.GetNumber() == nil) {
			r.Invalid("hits_addend", "needs exactly one of number and format")
		}
		if format != "" {
			l.hitsFormat = new(stream.NewFormat(format, r.At("hits_addend.format")))
		}
		limits = append(limits, l)
	}
	return limits
}

// ShowsQuota reports whether the X-RateLimit headers tell of this descriptor, given what the filter does by default.
func (l *Limit) ShowsQuota(byDefault bool) bool {
	if l.headers == routev3.RateLimit_UNSPECIFIED {
		return byDefault
	}
	return l.headers == routev3.RateLimit_DRAFT_VERSION_03
}

// Describe returns the request's descriptor, or nil if it has none. Its strings are valid UTF-8.
func (l *Limit) Describe(info *stream.Info) *commonv3.RateLimitDescriptor {
	var entries []*commonv3.RateLimitDescriptor_Entry
	for _, a := range l.actions {
		value, ok := a.value(info)
		switch {
		case ok:
			entries = append(entries, &commonv3.RateLimitDescriptor_Entry{Key: a.key, Value: telemetry.Text(value)})
		case !a.optional:
			return nil
		}
	}
	if entries == nil {
		return nil
	}
	d := &commonv3.RateLimitDescriptor{Entries: entries, Limit: l.limit(info), HitsAddend: l.hits.GetNumber(), IsNegativeHits: l.hits.GetIsNegativeHits()}
	if l.hitsFormat != nil {
		hits, err := strconv.ParseFloat(l.hitsFormat.String(info), 64)
		inRange := 0 <= hits && hits <= maxHits // which NaN is not
		if err != nil || !inRange {
			return nil
		}
		d.HitsAddend = wrapperspb.UInt64(uint64(hits))
	}
	return d
}

func (l *Limit) limit(info *stream.Info) *commonv3.RateLimitDescriptor_RateLimitOverride {
	if fixed := l.override.GetRateLimit(); fixed != nil {
		return &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: fixed.GetRequestsPerUnit(), Unit: fixed.GetUnit()}
	}
	key := l.override.GetDynamicMetadata().GetMetadataKey()
	if key == nil {
		return nil
	}
	fields := lookup(info.Metadata, key).GetStructValue().GetFields()
	requests, unit := fields["requests_per_unit"], typev3.RateLimitUnit_value[fields["unit"].GetStringValue()]
	if n := requests.GetNumberValue(); requests != nil && requests.GetStringValue() == "" && unit != 0 && 0 <= n && n <= math.MaxUint32 {
		return &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: uint32(n), Unit: typev3.RateLimitUnit(unit)}
	}
	return nil
}
