// Package outlier ejects hosts by the results of real requests, with Envoy's five detectors.
//
// It is a state machine without goroutines or timers. The data path calls [Config.Record] from any goroutine. Its
// owner passes the streaks that this reports to a [Detector], and calls [Detector.Sweep] once an interval, both from
// one goroutine.
package outlier

import (
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
)

// Cause is the detector that found a host wanting.
type Cause uint8

// The causes. Those of local origin exist only under split_external_local_origin_errors.
const (
	ConsecutiveGatewayFailure Cause = iota
	Consecutive5xx
	ConsecutiveLocalOriginFailure
	SuccessRate
	LocalOriginSuccessRate
	FailurePercentage
	LocalOriginFailurePercentage
	Causes // how many there are

	streaks = SuccessRate // the causes before this one are runs of failures
)

// String returns the cause as Envoy's stat names spell it.
func (c Cause) String() string {
	return [Causes]string{
		"consecutive_gateway_failure", "consecutive_5xx", "consecutive_local_origin_failure",
		"success_rate", "local_origin_success_rate", "failure_percentage", "local_origin_failure_percentage",
	}[c]
}

// Config is a cluster's outlier_detection. It is immutable.
type Config struct {
	Interval     time.Duration
	CheckReturns bool // a passed active check ends an ejection

	split, alwaysOne                           bool
	base, longest, jitter                      time.Duration
	streak                                     [streaks]uint32 // 0 never fires
	enforcing                                  [Causes]uint8   // percent
	maxPercent, failurePercent                 uint8
	stdevFactor                                uint32 // thousandths
	rateHosts, rateVolume, pctHosts, pctVolume uint32
}

// Parse reads a validated message. It returns nil for nil.
func Parse(o *clusterv3.OutlierDetection, r config.Report) *Config {
	if o == nil {
		return nil
	}
	percent := func(v *wrapperspb.UInt32Value, unset uint32) uint8 { return uint8(min(config.Or(v, unset), 100)) }
	c := &Config{
		Interval:     r.Duration("interval", o.GetInterval(), 10*time.Second),
		CheckReturns: config.Or(o.GetSuccessfulActiveHealthCheckUnejectHost(), true),
		split:        o.GetSplitExternalLocalOriginErrors(),
		alwaysOne:    o.GetAlwaysEjectOneHost().GetValue(),
		base:         r.Duration("base_ejection_time", o.GetBaseEjectionTime(), 30*time.Second),
		jitter:       r.Duration("max_ejection_time_jitter", o.GetMaxEjectionTimeJitter(), 0),
		streak: [streaks]uint32{
			ConsecutiveGatewayFailure:     config.Or(o.GetConsecutiveGatewayFailure(), uint32(5)),
			Consecutive5xx:                config.Or(o.GetConsecutive_5Xx(), uint32(5)),
			ConsecutiveLocalOriginFailure: config.Or(o.GetConsecutiveLocalOriginFailure(), uint32(5)),
		},
		enforcing: [Causes]uint8{
			ConsecutiveGatewayFailure:     percent(o.GetEnforcingConsecutiveGatewayFailure(), 0),
			Consecutive5xx:                percent(o.GetEnforcingConsecutive_5Xx(), 100),
			ConsecutiveLocalOriginFailure: percent(o.GetEnforcingConsecutiveLocalOriginFailure(), 100),
			SuccessRate:                   percent(o.GetEnforcingSuccessRate(), 100),
			LocalOriginSuccessRate:        percent(o.GetEnforcingLocalOriginSuccessRate(), 100),
			FailurePercentage:             percent(o.GetEnforcingFailurePercentage(), 0),
			LocalOriginFailurePercentage:  percent(o.GetEnforcingFailurePercentageLocalOrigin(), 0),
		},
		maxPercent:     percent(o.GetMaxEjectionPercent(), 10),
		failurePercent: percent(o.GetFailurePercentageThreshold(), 85),
		stdevFactor:    config.Or(o.GetSuccessRateStdevFactor(), uint32(1900)),
		rateHosts:      config.Or(o.GetSuccessRateMinimumHosts(), uint32(5)),
		rateVolume:     config.Or(o.GetSuccessRateRequestVolume(), uint32(100)),
		pctHosts:       config.Or(o.GetFailurePercentageMinimumHosts(), uint32(5)),
		pctVolume:      config.Or(o.GetFailurePercentageRequestVolume(), uint32(50)),
	}
	c.Interval = max(c.Interval, time.Millisecond)
	c.longest = r.Duration("max_ejection_time", o.GetMaxEjectionTime(), max(300*time.Second, c.base))
	if c.longest < c.base {
		r.Invalid("max_ejection_time", "%v is less than base_ejection_time, %v", c.longest, c.base)
	}
	return c
}
