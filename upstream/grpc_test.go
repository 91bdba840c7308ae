package upstream

import (
	"io"
	"net/http"
	"testing"
)

func TestGRPCStatusCountsAgainstTheHost(t *testing.T) {
	endpoint := backend(t, func(w http.ResponseWriter, req *http.Request) {
		if code := req.URL.Query().Get("header"); code != "" {
			w.Header().Set("Grpc-Status", code)
			return
		}
		_ = http.NewResponseController(w).Flush()
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", req.URL.Query().Get("trailer"))
	})
	for _, c := range []struct {
		contentType, query string
		count              string
		ejected            uint64
	}{
		{"application/grpc", "header=14", "rq_error", 1},
		{"application/grpc+proto", "header=99", "rq_error", 1},
		{"application/grpc", "header=5", "rq_success", 0},
		{"application/grpc", "trailer=0", "rq_success", 0},
		{"application/grpc", "trailer=14", "rq_error", 0},
		{"application/grpc-web", "header=14", "rq_success", 0},
	} {
		t.Run(c.contentType+" "+c.query, func(t *testing.T) {
			r := newRig(t, ManagerOptions{})
			v := r.serve("api", static(endpoint), "outlier_detection: {consecutive_5xx: 1, always_eject_one_host: true}, http_protocol_options: {enable_trailers: true}")
			req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://api.test/?"+c.query, nil)
			must(t, err)
			req.Header.Set("Content-Type", c.contentType)
			resp, err := r.Cluster("api").RoundTrip(req)
			must(t, err)
			defer resp.Body.Close()
			_, err = io.Copy(io.Discard, resp.Body)
			must(t, err)
			r.wantStats("api", counts{"outlier_detection.ejections_active": c.ejected})
			got := hostStats(r.status(v).GetHostStatuses()[0])
			wantEqual(t, c.count+", and all results", []uint64{got[c.count], got["rq_success"] + got["rq_error"]}, []uint64{1, 1})
		})
	}
}
