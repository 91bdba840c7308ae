package fault

import (
	"cmp"
	"net/http"
	"strconv"

	faultv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/fault/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
)

var fields = &config.Fields{
	Include: []*config.Fields{match.Fields},
	Rules: []config.Rule{
		{Message: "envoy.extensions.filters.http.fault.v3.HTTPFault", Works: `delay abort upstream_cluster headers downstream_nodes
		max_active_faults response_rate_limit delay_percent_runtime abort_percent_runtime delay_duration_runtime abort_http_status_runtime
		max_active_faults_runtime response_rate_limit_percent_runtime abort_grpc_status_runtime disable_downstream_cluster_stats filter_metadata`},
		{Message: "envoy.extensions.filters.http.fault.v3.FaultAbort", Works: "http_status grpc_status header_abort percentage response_body"},
		{Message: "envoy.extensions.filters.common.fault.v3.FaultDelay", Works: "fixed_delay header_delay percentage"},
		{Message: "envoy.extensions.filters.common.fault.v3.FaultRateLimit", Works: "fixed_limit header_limit percentage"},
		{Message: "envoy.extensions.filters.common.fault.v3.FaultRateLimit.FixedLimit", Works: "limit_kbps"},
	},
	RuntimeKeys: []string{keyPrefix + "*"},
}

const keyPrefix = "fault.http."

// Definition returns the filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(faultv3.HTTPFault)), Fields: fields, KeepsNothing: true, Build: build}
}

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	s := newShared(ctx)
	f := s.configure(ctx.Report, typed, filter.Level{})
	f.PerRoute = s.configure
	return f
}

func (s *shared) configure(r config.Report, typed *anypb.Any, _ filter.Level) *filter.Filter {
	cfg := new(faultv3.HTTPFault)
	if !r.Unpack(typed, cfg) || cfg.GetDelay() == nil && cfg.GetAbort() == nil && cfg.GetResponseRateLimit() == nil {
		return new(filter.Filter)
	}
	f := &fault{
		shared: s, cfg: cfg, runtime: r.Runtime(), headers: match.NewHeaders(cfg.GetHeaders(), r, "headers"),
		fixedDelay: r.Duration("delay.fixed_delay", cfg.GetDelay().GetFixedDelay(), 0),
	}
	return &filter.Filter{Hooks: filter.Hooks{Request: f.request, Response: f.response, End: f.end, Explain: f.explain}}
}

// draw holds what decides the faults of one request.
type draw struct {
	runtime *config.Runtime
	header  http.Header
	caller  string         // the client's service cluster, which has runtime keys of its own
	odds    *config.Chance // in a dry run it gets the chance of each fault, and all that are possible strike
}

// number returns a value as the runtime has it: under the caller's key, or else the configured or the standard one.
func (d draw) number(configured, standard string, value uint64) uint64 {
	value = d.runtime.Uint(cmp.Or(configured, keyPrefix+standard), value)
	if d.caller != "" {
		value = d.runtime.Uint(keyPrefix+d.caller+"."+standard, value)
	}
	return value
}

// hit decides on a fault. If a header is named, it may lower the configured numerator.
func (d draw) hit(configured, standard string, percent *typev3.FractionalPercent, header string) bool {
	if n, sent := d.asked(header); sent && n < uint64(percent.GetNumerator()) {
		percent = &typev3.FractionalPercent{Numerator: uint32(n), Denominator: percent.GetDenominator()}
	}
	chance := d.runtime.Chance(cmp.Or(configured, keyPrefix+standard), config.Fraction(percent, 0))
	if d.caller != "" {
		chance = d.runtime.Chance(keyPrefix+d.caller+"."+standard, chance)
	}
	if d.odds != nil {
		*d.odds = chance
		return chance > 0
	}
	return chance.Hit()
}

// asked reads the number in a header.
func (d draw) asked(header string) (uint64, bool) {
	n, err := strconv.ParseUint(d.header.Get(header), 10, 32)
	if err != nil {
		return 0, false
	}
	return n, true
}
