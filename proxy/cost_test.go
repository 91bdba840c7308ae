package proxy_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestFilterWithoutConnectionsOwnsNoGoroutine(t *testing.T) {
	f := setup{manager: "access_log: [" + fileLog(t.TempDir()+"/log", "", "") + "]"}.start(t)
	eventually(t, func() error { // those of earlier tests may still be ending
		stacks := make([]byte, 1<<20)
		if all := string(stacks[:runtime.Stack(stacks, true)]); strings.Contains(all, "created by github.com/hearth/hearth/proxy/internal") {
			return fmt.Errorf("before the first connection:\n%s", all)
		}
		return nil
	})
	before := goleak.IgnoreCurrent()
	f.get("/")
	eventually(t, func() error { return goleak.Find(before) })
}

type bufferPool struct{ sync.Pool }

func (p *bufferPool) Get() []byte {
	if b, ok := p.Pool.Get().(*[32 << 10]byte); ok {
		return b[:]
	}
	return make([]byte, 32<<10)
}

func (p *bufferPool) Put(b []byte) { p.Pool.Put((*[32 << 10]byte)(b)) }

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// The client and the backend run in this process, so "direct" shows their share of the other two.
func BenchmarkRequest(b *testing.B) {
	body := strings.Repeat("x", 1024)
	addr := backend(b, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, body)
	})
	standard := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: addr})
	standard.BufferPool, standard.Transport = new(bufferPool), &http.Transport{DisableCompression: true}
	fronts := [][2]string{{"direct", addr}, {"ReverseProxy", backend(b, standard.ServeHTTP)}, {"hearth", setup{clusters: web(addr)}.start(b).addr}}
	for _, r := range [][2]string{
		{"GET", request("GET", "/a/b?c", "User-Agent: bench", "Accept: */*")},
		{"POST", request("POST", "/a/b?c", "User-Agent: bench", "Content-Length: 1024") + body},
		{"upload", request("PUT", "/a/b?c", "User-Agent: bench", "Content-Length: 262144") + strings.Repeat(body, 256)},
	} {
		for _, front := range fronts {
			b.Run(r[0]+"/"+front[0], func(b *testing.B) {
				w := dial(b, front[1])
				must(b, w.SetDeadline(time.Time{}))
				b.ReportAllocs()
				start := cpuTime(b)
				for b.Loop() {
					_, _ = io.WriteString(w, r[1])
					resp, err := http.ReadResponse(w.in, nil)
					if err != nil || resp.StatusCode != http.StatusOK {
						b.Fatal(resp, err)
					}
					resp.Body.Close()
				}
				b.ReportMetric(float64(cpuTime(b)-start)/float64(b.N), "cpu-ns/op")
			})
		}
	}
}
