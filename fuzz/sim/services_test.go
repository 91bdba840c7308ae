package sim

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	"google.golang.org/protobuf/proto"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/internal/test/bubble"
	testplane "github.com/hearth/hearth/internal/test/plane"
	"github.com/hearth/hearth/internal/test/testnet"
	"github.com/hearth/hearth/server"
)

// These histories are about the services whose resources wait for each other or come on demand: RTDS, ECDS, SRDS, VHDS, LEDS
// and on-demand CDS. They have no exact model. After each step, start-up must be within its deadlines (S3), all that is pending
// must say why (S4), and whatever answers must be something that was sent and is valid (U4). At the end the server must have
// exactly what the control plane has (U6), and no goroutine may be left.

// serviceRun is one such history.
type serviceRun struct {
	testplane.Plane
	t       *testing.T
	network testnet.Network
	srv     *server.Server
	random  *rand.Rand
	began   time.Time

	truth map[*service]int // the revision of each resource that exists; a negative one is invalid
	sent  map[string]bool  // the texts of the valid revisions that have been sent
	steps []string
}

func TestServiceHistories(t *testing.T) {
	for seed := range max(*histories/50, 1) {
		bubble.Test(t, func(t *testing.T) { playServices(t, *firstSeed+seed) })
	}
}

func playServices(t *testing.T, seed uint64) {
	r := &serviceRun{
		t: t, random: rand.New(rand.NewPCG(seed, 2)), began: time.Now(), steps: []string{fmt.Sprint("seed ", seed)},
		truth: map[*service]int{}, sent: map[string]bool{},
	}
	defer r.Serve(must(r.network.Listen(planeAddress)))()
	r.srv = must(server.New(&server.Bootstrap{Config: fromYAML(new(bootstrapv3.Bootstrap), serviceBootstrap)}, server.Options{
		Logger: slog.New(slog.DiscardHandler), Filters: serviceFilters(), Dial: r.network.Dial, Bind: r.network.Bind,
	}))
	defer r.srv.Close()
	gone, cancel := context.WithCancel(context.Background())
	cancel()
	_ = r.srv.Start(gone) // start-up goes on
	for _, s := range services {
		if r.random.IntN(4) > 0 {
			r.truth[s] = 1
		}
	}
	for revision := 2; revision < 50; revision++ {
		r.step(gone, revision)
		r.check()
	}
	r.converge(gone)
}

func (r *serviceRun) step(gone context.Context, revision int) {
	s, op := services[r.random.IntN(len(services))], r.random.IntN(16)
	r.steps = append(r.steps, fmt.Sprint([]string{"put", "put", "put", "spoil", "delete", "cut", "sleep", "fetch", "send"}[min(op, 8)], " ", s.name, " ", revision))
	switch op {
	case 0, 1, 2:
		r.truth[s] = revision
	case 3:
		r.truth[s] = -revision
	case 4:
		delete(r.truth, s)
	case 5:
		r.Cut()
	case 6:
		time.Sleep(time.Duration(r.random.IntN(8000)) * time.Millisecond)
	case 7:
		_, _ = r.srv.FetchCluster(gone, fetched) // the request goes on without its caller
	}
	if op < 5 || op > 7 {
		r.send(s.typ)
	}
	time.Sleep(tick)
	synctest.Wait()
}

// send tells the stream what it lacks of a type, going only by what it has said itself.
func (r *serviceRun) send(typ *xdstype.Type) {
	stream := r.Latest()
	topic := stream.Topic(typ.URL)
	if topic == nil {
		return
	}
	response := testplane.Response{Type: typ.URL, Version: r.Nonce()}
	response.Nonce = response.Version
	for _, s := range services {
		glob := s.name[:strings.LastIndexByte(s.name, '/')+1] + "*"
		if s.typ != typ || !topic.Names[s.name] && !topic.Names[glob] && typ != xdstype.Scope && typ != xdstype.VirtualHost {
			continue
		}
		revision, exists := r.truth[s]
		version, held := topic.Held[s.name]
		switch {
		case exists && (version != fmt.Sprint(revision) || typ == xdstype.Endpoint): // the plane does not see members go with their glob
			response.Resources = append(response.Resources, testplane.Wrap(typ.URL, s.name, fmt.Sprint(revision), must(proto.Marshal(s.build(revision)))))
			r.sent[s.text(revision)] = revision > 0
		case !exists && held:
			response.Removed = append(response.Removed, s.name)
		}
	}
	_ = stream.Send(response) // the client may be replacing the stream
}

func (r *serviceRun) fail(format string, args ...any) {
	r.t.Fatalf("at %v: %s\n%s", time.Since(r.began), fmt.Sprintf(format, args...), strings.Join(r.steps, "\n"))
}

// observe lists the texts of the revisions that are in force.
func (r *serviceRun) observe() (texts []string) {
	transport := &http.Transport{DialContext: r.network.Dial, DisableKeepAlives: true}
	for _, probe := range [][3]string{{"80", "x", "x"}, {"81", "x", "a"}, {"81", "x", "b"}, {"81", "v1", "a"}, {"81", "v2", "a"}} {
		request := must(http.NewRequestWithContext(r.t.Context(), http.MethodGet, "http://127.0.0.1:"+probe[0], nil))
		request.Host, request.Header["Tenant"] = probe[1], probe[2:]
		if response, err := transport.RoundTrip(request); err == nil {
			if body := must(io.ReadAll(response.Body)); response.StatusCode == http.StatusOK {
				texts = append(texts, string(body))
			}
			response.Body.Close()
		}
	}
	for _, cluster := range []string{"zoned", fetched} {
		for _, h := range r.srv.Cluster(cluster).Hosts() {
			texts = append(texts, h.Host.Hostname())
		}
	}
	if _, text, found := strings.Cut(adminPage(r.srv, "/runtime"), `"layer `); found {
		texts = append(texts, "layer "+text[:strings.IndexByte(text, '"')])
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

func (r *serviceRun) check() {
	status := r.srv.Status()
	if !status.Ready && time.Since(r.began) > serviceStartLimit {
		r.fail("S3: not ready: %v", status.Pending)
	}
	for _, p := range status.Pending {
		if p.Started && len(p.Waits) == 0 {
			r.fail("S4: %v waits for nothing", p)
		}
	}
	for _, text := range r.observe() {
		if !r.sent[text] {
			r.fail("U4: %q is in force", text)
		}
	}
}

// converge mends the resources, supplies those that others name, and requires the server to end up with exactly those.
func (r *serviceRun) converge(gone context.Context) {
	for _, s := range services {
		if revision, exists := r.truth[s]; revision < 0 || !exists && s.needed {
			r.truth[s] = 100 + r.random.IntN(2)
		}
	}
	want := inForce(r.truth)
	for range 20 {
		_, _ = r.srv.FetchCluster(gone, fetched)
		for _, s := range services {
			r.send(s.typ)
			time.Sleep(tick)
		}
		synctest.Wait()
		pending := slices.DeleteFunc(r.srv.Status().Pending, func(s initmgr.Status) bool { return s.Name == fetched })
		if slices.Equal(r.observe(), want) && len(pending) == 0 {
			return
		}
	}
	r.fail("U6: in force are %q, want %q; pending: %v", r.observe(), want, r.srv.Status().Pending)
}
