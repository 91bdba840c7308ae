package extend

import (
	"sync/atomic"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream"
	"github.com/hearth/hearth/upstream/extension"
)

// StickyURL names [Sticky] in a cluster's load_balancing_policy. It has no settings, so an empty TypedStruct will do.
const StickyURL = "type.googleapis.com/example.Sticky"

// Sticky is a policy that sends everything to one host, and moves on when a request to that host fails.
var Sticky = upstream.Policy{
	Build: func(extension.Context, config.Report) extension.Balancing {
		return extension.Balancing{Algorithm: sticky{}}
	},
}

type sticky struct{}

// record is what the policy knows about a host. It lasts through updates, for as long as the host stays.
type record struct{ failures atomic.Uint64 }

// NewPicker does the work that need not be repeated for each pick. Hearth has left out the hosts that are not eligible.
func (sticky) NewPicker(offer extension.Offer) extension.Picker {
	records := make([]*record, offer.Hosts.Len())
	for i, candidate := range offer.Candidates {
		records[i] = extension.StateOf[record](candidate.Host)
	}
	return extension.PickerFunc(func(request extension.Request) int {
		best := 0
		for i, r := range records {
			if r.failures.Load() < records[best].failures.Load() {
				best = i
			}
		}
		return (best + request.Refused) % len(records) // a retry may turn hosts down
	})
}

// Observe makes the algorithm an [extension.Observer].
func (sticky) Observe(host extension.Host, outcome extension.Outcome) {
	if outcome.Failed {
		extension.StateOf[record](host).failures.Add(1)
	}
}
