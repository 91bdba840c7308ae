package pool

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/hearth/hearth/internal/net/tlsconf"
)

func cpuNanoseconds() int64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano() + usage.Stime.Nano()
}

// BenchmarkRequest takes turns between a pool and an http.Transport, and reports the ratio of their CPU times. Both
// include the server's.
func BenchmarkRequest(b *testing.B) {
	for _, name := range []string{"http1/GET", "http1/POST", "http2/GET", "http2/POST"} {
		b.Run(name, func(b *testing.B) {
			version, method, _ := strings.Cut(name, "/")
			p := onLoopback(b, map[string]string{"http1": overHTTP1, "http2": overHTTP2}[version], echo(nil))
			peer := &http.Transport{DisableCompression: true, Protocols: new(http.Protocols),
				DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return p.cfg.Dial(ctx, tlsconf.Peer{}) }}
			peer.Protocols.SetHTTP1(version == "http1")
			peer.Protocols.SetUnencryptedHTTP2(version == "http2")
			defer peer.CloseIdleConnections()

			const batch = 100
			cost := func(send func(*http.Request) (*http.Response, error)) int64 {
				start := cpuNanoseconds()
				for range batch {
					var body io.Reader
					if method == "POST" {
						body = stream("payload")
					}
					resp, err := send(request(b.Context(), method, "/", body))
					if err != nil {
						b.Fatal(err)
					}
					_, _ = io.Copy(io.Discard, resp.Body)
					resp.Body.Close()
				}
				return cpuNanoseconds() - start
			}
			var ours, theirs int64
			for b.Loop() {
				ours += cost(func(req *http.Request) (*http.Response, error) { return p.RoundTrip(req, Downstream{}) })
				theirs += cost(peer.RoundTrip)
			}
			b.ReportMetric(float64(ours)/float64(batch*b.N), "cpu-ns/request")
			b.ReportMetric(float64(ours)/float64(theirs), "x-transport")
		})
	}
}
