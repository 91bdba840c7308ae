package admin

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
)

func addressText(a *corev3.Address) string {
	if s := a.GetSocketAddress(); s != nil {
		return net.JoinHostPort(s.GetAddress(), strconv.Itoa(int(s.GetPortValue())))
	}
	return a.GetPipe().GetPath()
}

// clusters writes one host at a time, so that its memory does not grow with the mesh.
func (h *handler) clusters(w http.ResponseWriter, q url.Values) {
	filter, valid := pattern(w, q, "filter")
	if !valid {
		return
	}
	statuses := h.server.ClusterStatuses(slices.DeleteFunc(h.server.Clusters(), func(name string) bool { return filter != nil && !filter.MatchString(name) }))
	switch format(w, q, "json") {
	case "text":
		out := bufio.NewWriter(w)
		defer out.Flush()
		for c := range statuses {
			h.writeCluster(out, c)
		}
	case "json":
		j, n := newJSONWriter(w), 0
		fmt.Fprint(j.out, "{\n \"cluster_statuses\": [")
		for c := range statuses {
			j.separate(n, 2)
			j.object(c, []repeated{h.hostsOf(c.GetName())}, 1, 2)
			n++
		}
		j.end("\n ]\n}\n")
	}
}

func (h *handler) hostsOf(cluster string) repeated {
	return repeated{"host_statuses", func(yield func(proto.Message) bool) {
		for _, host := range h.server.HostStatuses(cluster) {
			if !yield(host) {
				return
			}
		}
	}}
}

func (h *handler) writeCluster(out *bufio.Writer, c *adminv3.ClusterStatus) {
	prefix := c.GetName()
	line := func(key, value string) { fmt.Fprintln(out, oneLine(prefix+"::"+key+"::"+value)) }
	number := func(key string, n uint32) { line(key, strconv.FormatUint(uint64(n), 10)) }
	line("observability_name", c.GetObservabilityName())
	if p := c.GetSuccessRateEjectionThreshold(); p != nil {
		line("outlier::success_rate_ejection_threshold", percent(p))
	}
	if p := c.GetLocalOriginSuccessRateEjectionThreshold(); p != nil {
		line("outlier::local_origin_success_rate_ejection_threshold", percent(p))
	}
	for _, t := range c.GetCircuitBreakers().GetThresholds() {
		priority := strings.ToLower(t.GetPriority().String()) + "_priority::max_"
		number(priority+"connections", t.GetMaxConnections().GetValue())
		number(priority+"pending_requests", t.GetMaxPendingRequests().GetValue())
		number(priority+"requests", t.GetMaxRequests().GetValue())
		number(priority+"retries", t.GetMaxRetries().GetValue())
	}
	line("added_via_api", strconv.FormatBool(c.GetAddedViaApi()))
	if name := c.GetEdsServiceName(); name != "" {
		line("eds_service_name", name)
	}
	for source, host := range h.server.HostStatuses(c.GetName()) {
		address := addressText(host.GetAddress())
		prefix = c.GetName() + "::" + address
		for _, stat := range host.GetStats() {
			line(stat.GetName(), strconv.FormatUint(stat.GetValue(), 10))
		}
		line("hostname", host.GetHostname())
		line("health_flags", healthFlags(host.GetHealthStatus()))
		number("weight", host.GetWeight())
		line("region", host.GetLocality().GetRegion())
		line("zone", host.GetLocality().GetZone())
		line("sub_zone", host.GetLocality().GetSubZone())
		line("canary", strconv.FormatBool(source.Metadata("envoy.lb").GetFields()["canary"].GetBoolValue()))
		number("priority", host.GetPriority())
		line("success_rate", percent(host.GetSuccessRate()))
		line("local_origin_success_rate", percent(host.GetLocalOriginSuccessRate()))
	}
}

func percent(p *typev3.Percent) string {
	if p == nil {
		return "-1"
	}
	return strconv.FormatFloat(p.GetValue(), 'g', -1, 64)
}

func healthFlags(s *adminv3.HostHealthStatus) string {
	eds := s.GetEdsHealthStatus()
	var flags string
	for _, f := range []struct {
		set  bool
		name string
	}{
		{s.GetFailedActiveHealthCheck(), "failed_active_hc"},
		{s.GetFailedOutlierCheck(), "failed_outlier_check"},
		{eds == corev3.HealthStatus_UNHEALTHY || eds == corev3.HealthStatus_TIMEOUT, "failed_eds_health"},
		{s.GetFailedActiveDegradedCheck(), "degraded_active_hc"},
		{eds == corev3.HealthStatus_DEGRADED, "degraded_eds_health"},
		{s.GetPendingDynamicRemoval(), "pending_dynamic_removal"},
		{s.GetPendingActiveHc(), "pending_active_hc"},
		{s.GetExcludedViaImmediateHcFail(), "excluded_via_immediate_hc_fail"},
		{s.GetActiveHcTimeout(), "active_hc_timeout"},
		{eds == corev3.HealthStatus_DRAINING, "eds_status_draining"},
	} {
		if f.set {
			flags += "/" + f.name
		}
	}
	if flags == "" {
		return "healthy"
	}
	return flags
}
