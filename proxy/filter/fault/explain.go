package fault

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
)

// explain gives the odds of each fault. Only an abort that is certain ends the request.
func (f *fault) explain(x *filter.Exchange) (v filter.Verdict) {
	if !f.applies(x) {
		return filter.Verdict{Text: "does not apply: its cluster, nodes or headers do not match"}
	}
	var odds config.Chance
	var faults []string
	add := func(what string) {
		faults = append(faults, fmt.Sprintf("%s for %g%% of such requests", what, 100*float64(odds)/float64(config.Always)))
	}
	d := draw{runtime: f.runtime, header: x.Request.Header, caller: x.Request.Header.Get("X-Envoy-Downstream-Service-Cluster"), odds: &odds}
	if kibps := f.throughput(d); kibps > 0 {
		add(fmt.Sprintf("a limit of %d KiB/s", kibps))
	}
	if delay := f.delay(d); delay > 0 {
		add("a delay of " + delay.String())
	}
	if reply := f.abort(d); reply != nil {
		add("an abort")
		if odds >= config.Always {
			v.Reply = reply
		}
		v.Unknown = v.Reply == nil
	}
	v.Text = "injects " + cmp.Or(strings.Join(faults, ", and "), "nothing")
	return v
}
