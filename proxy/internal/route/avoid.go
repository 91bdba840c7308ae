package route

import (
	"slices"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	canaryv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/host/omit_canary_hosts/v3"
	metadatav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/host/omit_host_metadata/v3"
	previousv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/host/previous_hosts/v3"
	prioritiesv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/priority/previous_priorities/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream"
)

const maxRepicks = 1000

// avoidance is a retry policy's host and priority predicates.
type avoidance struct {
	previousHosts bool
	metadata      []map[string]*structpb.Value // a host is refused if its envoy.lb metadata holds all of one of these
	repicks       int
	priorityEvery int // attempts between updates of the excluded priorities; 0 excludes none
}

func newAvoidance(r config.Report, cfg *routev3.RetryPolicy) avoidance {
	a := avoidance{repicks: int(min(max(cfg.GetHostSelectionRetryMaxAttempts(), 1), maxRepicks))}
	for i, predicate := range cfg.GetRetryHostPredicate() {
		r := r.Index("retry_host_predicate", i)
		// A predicate without a typed configuration is known by its name.
		is := func(name string, m proto.Message) bool {
			typed := predicate.GetTypedConfig()
			if typed == nil {
				return predicate.GetName() == "envoy.retry_host_predicates."+name
			}
			if config.TypeURL(typed) != "type.googleapis.com/"+string(proto.MessageName(m)) {
				return false
			}
			r.At("typed_config").Unpack(typed, m)
			return true
		}
		switch omit := new(metadatav3.OmitHostMetadataConfig); {
		case is("previous_hosts", new(previousv3.PreviousHostsPredicate)):
			a.previousHosts = true
		case is("omit_canary_hosts", new(canaryv3.OmitCanaryHostsPredicate)):
			a.metadata = append(a.metadata, map[string]*structpb.Value{"canary": structpb.NewBoolValue(true)})
		case is("omit_host_metadata", omit):
			if fields := omit.GetMetadataMatch().GetFilterMetadata()["envoy.lb"].GetFields(); len(fields) > 0 {
				a.metadata = append(a.metadata, fields)
			}
		default:
			r.Unsupported("", "retry host predicate "+predicate.GetName())
		}
	}
	if priority := cfg.GetRetryPriority(); priority != nil {
		previous := new(prioritiesv3.PreviousPrioritiesConfig)
		if config.TypeURL(priority.GetTypedConfig()) != "type.googleapis.com/"+string(proto.MessageName(previous)) {
			r.Unsupported("retry_priority", "retry priority "+priority.GetName())
		} else if r.At("retry_priority.typed_config").Unpack(priority.GetTypedConfig(), previous) {
			a.priorityEvery = int(previous.GetUpdateFrequency())
		}
	}
	return a
}

// Attempt is where a request has been sent.
type Attempt struct {
	Host     *upstream.Host
	Priority uint32
}

// Avoid returns what the attempt after these should stay away from.
func (p *RetryPolicy) Avoid(earlier []Attempt) *upstream.Avoid {
	a := &p.avoid
	avoid := &upstream.Avoid{Repicks: a.repicks}
	if a.previousHosts || len(a.metadata) > 0 {
		avoid.Host = func(h *upstream.Host) bool {
			return a.previousHosts && slices.ContainsFunc(earlier, func(e Attempt) bool { return e.Host == h }) || a.omits(h)
		}
	}
	if a.priorityEvery > 0 {
		for _, e := range earlier[:len(earlier)-len(earlier)%a.priorityEvery] {
			if !slices.Contains(avoid.Priorities, e.Priority) {
				avoid.Priorities = append(avoid.Priorities, e.Priority)
			}
		}
	}
	return avoid
}

func (a *avoidance) omits(h *upstream.Host) bool {
	return slices.ContainsFunc(a.metadata, func(wanted map[string]*structpb.Value) bool {
		have := h.Metadata("envoy.lb").GetFields()
		for key, value := range wanted {
			if !proto.Equal(have[key], value) {
				return false
			}
		}
		return true
	})
}
