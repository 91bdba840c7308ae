package testrig

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/hearth/hearth/presence"
)

// CheckSample checks that a Tracker reads a store that was filled from a
// checked-in sample. Each store's sample holds presence/testdata/records-v1.jsonl.
func CheckSample(t *testing.T, s presence.Store) {
	t.Helper()
	tracker, err := presence.New(s, presence.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer tracker.Close()

	at := func(second int) time.Time { return time.Date(2026, 1, 2, 3, 4, second, 0, time.UTC) }
	want := []presence.Node{{
		ID: "east", Kind: "Zone", Status: presence.Offline,
		Subscriptions: []presence.Subscription{{
			ID: "SAMPLEAAAAAAAAAA-2", Instance: "cp-0", Started: at(5), Ended: at(9), Reason: presence.Rejected, Error: "token expired",
		}},
	}, {
		ID: "web-1", Kind: "Dataplane", Parent: "east", Status: presence.Offline,
		Subscriptions: []presence.Subscription{{
			ID: "SAMPLEAAAAAAAAAA-1", Instance: "cp-0", Delta: true, Started: at(5), Reason: presence.InstanceLost,
			Types: []presence.TypeState{{
				TypeURL: "type.googleapis.com/envoy.config.cluster.v3.Cluster",
				Sent:    presence.Version{Info: "2", Time: at(7)},
				Acked:   presence.Version{Info: "1", Time: at(6)},
				Nacked:  presence.Version{Info: "2", Time: at(8)},
				Error:   "cluster api: no endpoints",
			}},
		}},
	}}
	Eventually(t, func() string {
		got := tracker.List()
		if len(got) == 2 {
			got[1].Subscriptions[0].Ended = time.Time{} // the tracker dates the loss
		}
		return cmp.Diff(want, got)
	})
}
