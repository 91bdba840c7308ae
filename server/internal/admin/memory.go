package admin

import (
	"net/http"
	"net/url"
	"runtime/metrics"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
)

// memory gives Go's figures under the names of tcmalloc's.
func (*handler) memory(w http.ResponseWriter, _ url.Values) {
	samples := []metrics.Sample{
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"}, {Name: "/memory/classes/heap/free:bytes"},
	}
	metrics.Read(samples)
	total, released := samples[1].Value.Uint64(), samples[2].Value.Uint64()
	writeProto(w, &adminv3.Memory{
		Allocated: samples[0].Value.Uint64(), HeapSize: total, PageheapUnmapped: released, PageheapFree: samples[3].Value.Uint64(),
		TotalPhysicalBytes: total - released,
	})
}
