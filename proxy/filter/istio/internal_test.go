package istio

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/stats"
)

func newTestReporter(registry *stats.Registry) *reporter {
	scope := registry.NewScope()
	return &reporter{
		overrides: overrides{metrics: standardMetrics()}, registry: registry, scope: scope, overflows: scope.Counter("overflows"), sets: map[traits]*series{},
	}
}

// fill takes the reporter to its limit with sets that have no statistics.
func fill(r *reporter, now time.Time) {
	for i := 0; len(r.sets) < maxLabelSets; i++ {
		s := &series{scope: r.registry.NewScope()}
		s.use(now)
		r.sets[traits{status: i}] = s
	}
}

func TestStaleLabelsGiveWayToNewOnes(t *testing.T) {
	registry := new(stats.Registry)
	r, start := newTestReporter(registry), time.Now()
	use := func(service string, after time.Duration) *series {
		return r.series(traits{protocol: "http", authority: service}, start.Add(after))
	}
	shown := func() string {
		var services []string
		for _, f := range registry.Snapshot() {
			for _, s := range f.Series {
				if strings.Contains(f.Parts[0], "requests_total") {
					services = append(services, s.Values[14])
				}
			}
		}
		slices.Sort(services)
		return strings.Join(services, " ")
	}
	use("gone", 0)
	use("busy", 0)
	use("connected", 0).connections.Add(1)
	fill(r, start)

	use("busy", 50*time.Minute)
	use("early", 50*time.Minute)
	if got := shown(); got != "busy connected gone overflow" {
		t.Errorf("within the hour: %s", got)
	}
	use("new", 62*time.Minute)
	if got := shown(); got != "busy connected new overflow" || r.overflows.Load() != 1 {
		t.Errorf("after an hour: %s, and %d overflows", got, r.overflows.Load())
	}
	r.close()
	if left := registry.Snapshot(); len(left) > 0 {
		t.Errorf("%d statistics outlast the reporter", len(left))
	}
}

func TestPeersCannotAddLabelsWithoutEnd(t *testing.T) {
	registry := new(stats.Registry)
	r, now := newTestReporter(registry), time.Now()
	known := traits{protocol: "http", authority: strings.Repeat("a", 255) + "é"}
	before := r.series(known, now)
	fill(r, now)
	for i := range 50 {
		r.series(traits{protocol: "http", authority: strconv.Itoa(i), principal: strconv.Itoa(i)}, now).counters[requests].Add(1)
	}
	if r.series(known, now) != before || len(r.sets) != maxLabelSets+1 || r.overflows.Load() != 50 {
		t.Errorf("%d sets and %d overflows", len(r.sets), r.overflows.Load())
	}
	counts := map[string]uint64{}
	for _, f := range registry.Snapshot() {
		for _, s := range f.Series {
			if strings.Contains(f.Parts[0], "requests_total") {
				counts[s.Values[14]] = s.Number
			}
		}
	}
	if _, clipped := counts[strings.Repeat("a", 255)+"?"]; !clipped || counts[overflow] != 50 || len(counts) != 2 {
		t.Errorf("requests by service: %v", counts)
	}
}

func TestPeerCacheIsBounded(t *testing.T) {
	var cache peerCache
	for i := range 3000 {
		header, _ := encodePeer(texts(map[string]string{"WORKLOAD_NAME": strconv.Itoa(i)}), nil)
		if got := cache.get(header).workload.Value().name; got != strconv.Itoa(i) {
			t.Fatalf("peer %d is named %s", i, got)
		}
	}
	if len(cache.peers) > 1024 {
		t.Errorf("%d peers are kept", len(cache.peers))
	}
}

func FuzzPeer(f *testing.F) {
	f.Add("ChEKBE5BTUUSCRoHZnJvbnQtMA==")
	f.Add("not base64")
	f.Fuzz(func(t *testing.T, text string) {
		if p := decodePeer(text, []string{"a"}); p != nil {
			_ = p.String()
		}
		header, err := encodePeer(&structpb.Struct{Fields: map[string]*structpb.Value{"NAMESPACE": structpb.NewStringValue(text)}}, nil)
		if err == nil && decodePeer(header, nil).workload.Value().namespace != text {
			t.Errorf("%q does not come back", text)
		}
	})
}

func FuzzMessages(f *testing.F) {
	f.Add([]byte{0, 1, 200, 0})
	f.Fuzz(func(t *testing.T, sizes []byte) {
		var body []byte
		for _, size := range sizes {
			body = append(binary.BigEndian.AppendUint32(append(body, size&1), 3*uint32(size)), bytes.Repeat([]byte{size}, 3*int(size))...)
		}
		for _, from := range []io.Reader{bytes.NewReader(body), iotest.OneByteReader(bytes.NewReader(body))} {
			var c messageCounter
			got, err := io.ReadAll(c.wrap(io.NopCloser(from)))
			if err != nil || !bytes.Equal(got, body) || c.messages.Load() != uint64(len(sizes)) {
				t.Errorf("%d of %d messages: %v", c.messages.Load(), len(sizes), err)
			}
		}
	})
}
