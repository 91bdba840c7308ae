package sim

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"
	"google.golang.org/grpc/codes"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/testnet"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/server/csds"
	"github.com/hearth/hearth/server/hds"
)

// These histories are about the other services: RTDS, ECDS, SRDS, VHDS, LEDS, on-demand CDS, an xdstp collection of clusters, REST,
// HDS, resource_errors and CSDS. Their model is a set of rules, and does not predict the whole state. After each step, every wait
// must be within its deadline (S3), all that is pending must say why (S4), whatever answers must be something that was sent and is
// valid (U4), what has a lack must be closed (U8), and CSDS must agree with the stream. At the end the server must have exactly
// what the control plane has (U6), and no goroutine may be left.

// serviceSituations must each come up in a run of the default length.
var serviceSituations = []string{
	"filter is closed", "kept client of a filter is cut", "overdue guard closes a filter", "virtual host is closed",
	"error leaves a resource in force", "CSDS shows a rejection", "health is reported", "poll takes effect",
}

// serviceRun is one such history.
type serviceRun struct {
	servicePlane
	t       *testing.T
	network testnet.Network
	log     world
	srv     *server.Server
	random  *rand.Rand
	began   time.Time
	steps   []string
	seen    map[string]int

	texts  []string // those in force after the last step
	kept   net.Conn // to the discovered filter, or nil
	filter word     // the last that the server has heard of it, but for errors and invalid revisions
}

func TestServiceHistories(t *testing.T) {
	seen := map[string]int{}
	for seed := range max(*histories/100, 1) {
		bubble.Test(t, func(t *testing.T) { playServices(t, *firstSeed+seed, seen) })
	}
	for _, situation := range serviceSituations {
		t.Logf("%7d steps: %s", seen[situation], situation)
		if *histories >= 1000 && seen[situation] == 0 {
			t.Errorf("%q never came up", situation)
		}
	}
}

func playServices(t *testing.T, seed uint64, seen map[string]int) {
	r := &serviceRun{
		servicePlane: servicePlane{truth: map[*service]int{}, said: map[*service]word{}, sent: map[string]bool{}},
		t:            t, random: rand.New(rand.NewPCG(seed, 2)), began: time.Now(), steps: []string{fmt.Sprint("seed ", seed)}, seen: seen,
	}
	defer r.serve(&r.network)()
	r.srv = must(server.New(&server.Bootstrap{Config: fromYAML(new(bootstrapv3.Bootstrap), serviceBootstrap)}, server.Options{
		Logger: slog.New(journal{&r.log}), Filters: serviceFilters(), Dial: r.network.Dial, Bind: r.network.Bind,
		Services: []server.Service{hds.Service(), csds.Service()},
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
	for revision := 2; revision < 80; revision++ {
		if revision == 30 && seed%4 > 0 { // so that there is something to close
			r.sendAll(gone)
			r.sendAll(gone)
		}
		r.step(gone, revision)
	}
	r.converge(gone)
}

func (r *serviceRun) step(gone context.Context, revision int) {
	ops := []string{"put", "put", "put", "spoil", "delete", "cut", "sleep", "fetch", "lack", "refilter", "deny", "send", "send", "send", "send", "send"}
	s, op := services[r.random.IntN(len(services))], ops[r.random.IntN(len(ops))]
	switch op {
	case "put":
		r.truth[s] = revision
	case "spoil":
		r.truth[s] = -revision
	case "delete":
		delete(r.truth, s)
	case "lack":
		s = []*service{filterService, hostServices[r.random.IntN(len(hostServices))]}[r.random.IntN(2)]
		r.truth[s] = lacking + revision
	case "refilter":
		s = filterService
		r.truth[s] = revision
	}
	r.steps = append(r.steps, fmt.Sprint(time.Since(r.began), ": ", op, " ", s.name, " ", r.truth[s]))
	at := time.Now()
	switch op {
	case "cut":
		r.cut()
	case "sleep":
		time.Sleep(time.Duration(r.random.IntN(8000)) * time.Millisecond)
	case "fetch":
		_, _ = r.srv.FetchCluster(gone, fetched) // the request goes on without its caller
	case "deny":
		code := codes.NotFound
		if _, exists := r.truth[s]; exists {
			code = codes.PermissionDenied
		}
		r.deny(s, code)
	default:
		r.send(s)
	}
	time.Sleep(tick)
	synctest.Wait()
	before := r.texts
	r.check()
	for _, s := range services {
		if w, nack, ok := r.heard(s); ok && w.at.Equal(at) {
			r.checkStatus(s, w, nack)
			r.checkError(s, w, before)
		}
	}
}

func (r *serviceRun) sendAll(gone context.Context) {
	r.steps = append(r.steps, fmt.Sprint(time.Since(r.began), ": send all"))
	_, _ = r.srv.FetchCluster(gone, fetched) // as in step
	for _, s := range services {
		r.send(s)
		time.Sleep(tick)
		synctest.Wait()
		r.followFilter()
	}
	r.texts = r.observe()
}

func (r *serviceRun) note(situation string, happened bool) {
	if happened {
		r.seen[situation]++
	}
}

func (r *serviceRun) fail(format string, args ...any) {
	r.t.Fatalf("at %v: %s\n%s", time.Since(r.began), fmt.Sprintf(format, args...), strings.Join(r.steps, "\n"))
}

// ask returns the body and the server's name, or nothing unless the status is 200.
func (r *serviceRun) ask(port, host, tenant string) (text, server string) {
	request := must(http.NewRequestWithContext(r.t.Context(), http.MethodGet, "http://127.0.0.1:"+port, nil))
	request.Host, request.Header["Tenant"] = host, []string{tenant}
	response, err := (&http.Transport{DialContext: r.network.Dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return "", ""
	}
	defer response.Body.Close()
	if body := must(io.ReadAll(response.Body)); response.StatusCode == http.StatusOK {
		return string(body), response.Header.Get("Server")
	}
	return "", ""
}

// observe lists the texts of the revisions that are in force.
func (r *serviceRun) observe() (texts []string) {
	for _, probe := range [][3]string{{"80", "x", "x"}, {"81", "x", "a"}, {"81", "x", "b"}, {"81", "v1", "a"}, {"81", "v2", "a"}} {
		if text, _ := r.ask(probe[0], probe[1], probe[2]); text != "" {
			texts = append(texts, text)
		}
	}
	for _, cluster := range []string{"zoned", "polled", fetched, meshGlob + "1", meshGlob + "2"} {
		for _, h := range r.srv.Cluster(cluster).Hosts() {
			texts = append(texts, h.Host.Hostname())
		}
	}
	if _, text, found := strings.Cut(adminPage(r.srv, "/runtime"), `"layer `); found {
		texts = append(texts, "layer "+text[:strings.IndexByte(text, '"')])
	}
	texts = append(texts, r.health.reported()...)
	slices.Sort(texts)
	return slices.Compact(texts)
}

func (s *service) among(texts []string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.HasPrefix(text, s.name+" ") })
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
		for _, w := range p.Waits {
			if w.GaveUp && w.Err == nil || !w.GaveUp && !w.Deadline.After(time.Now()) {
				r.fail("S3, S4: %v has neither a deadline to come nor an error", p)
			}
		}
	}
	r.texts = r.observe()
	for _, text := range r.texts {
		if !r.sent[text] {
			r.fail("U4: %q is in force", text)
		}
	}
	r.note("health is reported", healthService.among(r.texts))
	r.note("poll takes effect", polledService.among(r.texts))
	r.checkFilter()
	r.checkHosts()
}

// followFilter notes what the server has last heard of the discovered filter. While that is unsure, nothing is required.
func (r *serviceRun) followFilter() {
	w, _, heard := r.heard(filterService)
	switch {
	case w == r.filter, w.revision < 0, w.code == codes.PermissionDenied:
	case heard:
		r.filter = w
	default:
		r.filter = word{}
	}
}

// checkFilter requires a lack, or a guard that has missed its deadline, to close the discovered filter (U8).
func (r *serviceRun) checkFilter() {
	r.followFilter()
	text, server := r.ask("80", "x", "x")
	_, warned := r.log.warned.Load(initmgr.Key{Kind: "filter", Name: filterService.name}.String())
	switch revision := r.filter.revision; {
	case revision > lacking:
		if text != "" || !warned {
			r.fail("U8: the filter has a lack, and answers %q; warned of: %v", text, warned)
		}
		r.note("filter is closed", true)
		r.note("kept client of a filter is cut", r.kept != nil)
		if r.hangUp() {
			r.fail("U8: the filter has a lack, and a client is still connected")
		}
	case hasGuard(revision) && time.Since(r.filter.at) > 2*serviceTimeout: // for its table, and that one's virtual hosts
		if text != "" && server != guarded {
			r.fail("U8: the filter's guard is overdue, and the version without it answers %q", text)
		}
		r.note("overdue guard closes a filter", warned)
	}
	if text != "" && r.kept == nil {
		r.kept = must(r.network.Dial(r.t.Context(), "tcp", "127.0.0.1:80"))
		synctest.Wait()
	}
}

// hangUp ends the kept connection, and reports whether it was still open.
func (r *serviceRun) hangUp() (wasOpen bool) {
	if r.kept == nil {
		return false
	}
	_, err := r.kept.Write([]byte("G"))
	r.kept.Close()
	r.kept = nil
	return err == nil
}

// checkHosts requires the traffic of a virtual host with a lack to reach neither its last version nor a wider one (U8).
func (r *serviceRun) checkHosts() {
	for _, s := range hostServices {
		if w, _, heard := r.heard(s); !heard || w.revision < lacking {
			continue
		}
		table, domain, _ := strings.Cut(s.name, "/")
		usesHosts := func(text string) bool {
			revision, ofTable := strings.CutPrefix(text, table+" ")
			return ofTable && hasVHDS(must(strconv.Atoi(revision)))
		}
		for _, tenant := range []string{"a", "b"} {
			text, _ := r.ask("81", domain, tenant)
			if s.among([]string{text}) || usesHosts(text) {
				r.fail("U8: %s has a lack, and its requests get %q", s.name, text)
			}
			others, _ := r.ask("81", "x", tenant)
			r.note("virtual host is closed", usesHosts(others))
		}
	}
}

// clientStatus is what CSDS says of each resource, by name.
func (r *serviceRun) clientStatus() map[string]*statusv3.ClientConfig_GenericXdsConfig {
	all := map[string]*statusv3.ClientConfig_GenericXdsConfig{}
	response := must(csds.For(r.srv).FetchClientStatus(r.t.Context(), &statusv3.ClientStatusRequest{ExcludeResourceContents: true}))
	for _, source := range response.GetConfig() {
		for _, resource := range source.GetGenericXdsConfigs() {
			all[resource.GetName()] = resource
		}
	}
	return all
}

// checkStatus requires CSDS to agree with a response that has just been answered.
func (r *serviceRun) checkStatus(s *service, w word, nack string) {
	got := r.clientStatus()[s.name]
	if got == nil { // its last user has left
		return
	}
	want, version := adminv3.ClientResourceStatus_ACKED, got.GetVersionInfo()
	switch {
	case w.code == codes.PermissionDenied:
		want = adminv3.ClientResourceStatus_RECEIVED_ERROR
	case w.revision == 0:
		want = adminv3.ClientResourceStatus_DOES_NOT_EXIST
	case strings.Contains("; "+nack, "; "+s.name+": "):
		want, version = adminv3.ClientResourceStatus_NACKED, got.GetErrorState().GetVersionInfo()
		r.note("CSDS shows a rejection", true)
	}
	if got.GetClientStatus() != want || w.revision != 0 && version != strconv.Itoa(w.revision) {
		r.fail("S4: CSDS has %v, want %v of revision %d; NACK %q", got, want, w.revision, nack)
	}
}

// checkError requires an entry of resource_errors to end the waits for its name, and only NOT_FOUND to remove anything.
func (r *serviceRun) checkError(s *service, w word, before []string) {
	if w.code == codes.OK {
		return
	}
	for _, p := range r.srv.Status().Pending {
		for _, wait := range p.Waits {
			if wait.Kind == s.typ.Service && wait.Name == s.name && !wait.GaveUp {
				r.fail("S3: after %v: %v", w.code, p)
			}
		}
	}
	if w.code == codes.PermissionDenied && s.among(before) {
		r.note("error leaves a resource in force", true)
		if !s.among(r.texts) {
			r.fail("U4: %s is no longer in force", s.name)
		}
	}
}

// converge mends the resources, supplies those that others name, and requires the server to end up with exactly those.
func (r *serviceRun) converge(gone context.Context) {
	r.hangUp()
	for _, s := range services {
		if revision, exists := r.truth[s]; revision < 0 || revision > lacking || s == filterService && isStuck(revision) || !exists && s.needed {
			r.truth[s] = 100 + r.random.IntN(2)
		}
	}
	want := inForce(r.truth)
	for range 20 {
		r.sendAll(gone)
		pending := slices.DeleteFunc(r.srv.Status().Pending, func(s initmgr.Status) bool { return s.Name == fetched })
		if slices.Equal(r.texts, want) && len(pending) == 0 {
			r.checkEnd()
			return
		}
	}
	r.fail("U6: in force are %q, want %q; pending: %v", r.texts, want, r.srv.Status().Pending)
}

func (r *serviceRun) checkEnd() {
	for resource := range r.log.warned.Range {
		r.fail("U8: %s is still said to have a closed part", resource)
	}
	all := r.clientStatus()
	for _, s := range services {
		got := all[s.name]
		if s != healthService && s.among(r.texts) && (got.GetClientStatus() != adminv3.ClientResourceStatus_ACKED || got.GetVersionInfo() != strconv.Itoa(r.truth[s])) {
			r.fail("S4: %s is in force, and CSDS has %v", s.text(r.truth[s]), got)
		}
	}
}
