package fault

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/fault/v3"
	faultv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/fault/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"github.com/hearth/hearth/config"
)

func askable(percent uint32) *fault {
	chance := &typev3.FractionalPercent{Numerator: percent}
	return &fault{cfg: &faultv3.HTTPFault{
		Abort: &faultv3.FaultAbort{Percentage: chance, ErrorType: &faultv3.FaultAbort_HeaderAbort_{HeaderAbort: new(faultv3.FaultAbort_HeaderAbort)}},
		Delay: &commonv3.FaultDelay{Percentage: chance,
			FaultDelaySecifier: &commonv3.FaultDelay_HeaderDelay_{HeaderDelay: new(commonv3.FaultDelay_HeaderDelay)}},
		ResponseRateLimit: &commonv3.FaultRateLimit{Percentage: chance,
			LimitType: &commonv3.FaultRateLimit_HeaderLimit_{HeaderLimit: new(commonv3.FaultRateLimit_HeaderLimit)}},
	}}
}

// A client gets the fault that it asks for or none, and cannot raise the configured chance.
func FuzzHeaders(f *testing.F) {
	for _, value := range []string{"", "0", "100", "503", "600", "-1", "1e3", "4294967295", "18446744073709551616"} {
		f.Add(value, "", "100", "")
		f.Add(value, "14", value, "caller")
	}
	f.Fuzz(func(t *testing.T, value, code, percent, caller string) {
		d := draw{runtime: new(config.Runtime), header: http.Header{"X-Envoy-Fault-Abort-Grpc-Request": {code}}, caller: caller}
		for _, name := range []string{"Abort-Request", "Delay-Request", "Throughput-Response"} {
			d.header.Set("X-Envoy-Fault-"+name, value)
			d.header.Set("X-Envoy-Fault-"+name+"-Percentage", percent)
		}
		if off := askable(0); off.abort(d) != nil || off.delay(d) != 0 || off.throughput(d) != 0 {
			t.Error("a fault with no chance is injected")
		}
		asked, err := strconv.ParseUint(value, 10, 32)
		if err != nil {
			asked = 0
		}
		on := askable(100)
		if got := on.delay(d); got != 0 && got != time.Duration(asked)*time.Millisecond {
			t.Errorf("the delay is %v", got)
		}
		if got := on.throughput(d); got != 0 && got != asked {
			t.Errorf("the throughput is %d", got)
		}
		if got := on.abort(d); got != nil && (got.Status < 200 || got.Status > 599 || got.GRPC == nil && uint64(got.Status) != asked) {
			t.Errorf("the status is %d", got.Status)
		}
	})
}
