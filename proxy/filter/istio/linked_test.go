package istio

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/redact"
)

func TestDumpShowsGRPCStats(t *testing.T) {
	page, err := redact.JSON(&anypb.Any{TypeUrl: "type.googleapis.com/envoy.extensions.filters.http.grpc_stats.v3.FilterConfig", Value: []byte{1 << 3, 1}})
	if err != nil || !strings.Contains(string(page), `"emit_filter_state": true`) {
		t.Errorf("got %s, %v", page, err)
	}
}
