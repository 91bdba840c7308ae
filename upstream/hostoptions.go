package upstream

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	xdstypev3 "github.com/cncf/xds/go/xds/type/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// hostOptionsType names Hearth's own entry of typed_extension_protocol_options. Envoy has no message for these options,
// so they come in a TypedStruct, which any control plane can send.
const hostOptionsType = "hearth.upstream.v1.HostOptions"

// hostOptions is that entry. Zero turns each option off.
type hostOptions struct {
	maxRequests  uint32        // for each host
	removalGrace time.Duration // how long the connections of a removed host may go on
}

func parseHostOptions(a *anypb.Any, r config.Report) (o hostOptions) {
	var wrapper xdstypev3.TypedStruct // udpa's has the same encoding
	if config.TypeName(a) != hostOptionsType || a.MessageName() == hostOptionsType || proto.Unmarshal(a.GetValue(), &wrapper) != nil {
		r.Invalid("", "must be a TypedStruct whose type_url is type.googleapis.com/%s", hostOptionsType)
		return o
	}
	r = r.At("value")
	fields := wrapper.GetValue().GetFields()
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		switch value := fields[name]; name {
		case "max_requests", "maxRequests":
			n := value.GetNumberValue()
			if text := value.GetStringValue(); text != "" {
				n, _ = strconv.ParseFloat(text, 64)
			}
			if n < 1 || n > math.MaxUint32 || n != math.Trunc(n) {
				r.Invalid(name, "must be a whole number, 1 or more")
			}
			o.maxRequests = uint32(n)
		case "removal_grace", "removalGrace":
			o.removalGrace = positiveDuration(name, value, r)
		default:
			r.Invalid(name, "is not a field of %s, which has max_requests and removal_grace", hostOptionsType)
		}
	}
	return o
}

func positiveDuration(field string, value *structpb.Value, r config.Report) time.Duration {
	var d durationpb.Duration
	if err := protojson.Unmarshal([]byte(strconv.Quote(value.GetStringValue())), &d); err != nil || d.AsDuration() <= 0 {
		r.Invalid(field, `must be a duration above zero, in seconds, such as "30s"`)
	}
	return d.AsDuration()
}

// closeAfterGrace follows the removal of a host. Call it on the loop.
func (v *Version) closeAfterGrace(h *Host) {
	grace, u := v.connector.settings().hosts.removalGrace, h.used.Load()
	if grace == 0 || h.ActiveRequests() == 0 && (u == nil || u.connections.Active.Load() == 0) {
		return
	}
	v.manager.loop.AfterFunc(grace, func() {
		h.cutConnections()
		h.eachPool((*pool.Pool).Reset)
		for _, p := range h.usage().dropped {
			p.Reset()
		}
	})
}
