package sim

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	hdsv3 "github.com/envoyproxy/go-control-plane/envoy/service/health/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/xdstype"
	testplane "github.com/hearth/hearth/internal/test/plane"
	"github.com/hearth/hearth/internal/test/testnet"
)

// servicePlane is the control plane of a [serviceRun]: delta ADS, REST and HDS.
type servicePlane struct {
	testplane.Plane
	health healthPlane
	polled atomic.Int64 // the revision that REST answers with; 0 while it fails

	truth map[*service]int  // the revision of each resource that exists; a negative one is invalid
	said  map[*service]word // the last that ADS has said of each
	sent  map[string]bool   // the texts of the revisions that have been sent, and may be in force
}

// word is what a response has said of one resource.
type word struct {
	revision int        // 0 for a removal or an error
	code     codes.Code // of its entry in resource_errors
	stream   *testplane.Stream
	nonce    string
	at       time.Time
}

func (p *servicePlane) serve(network *testnet.Network) (stop func()) {
	streams, polls := p.NewServer(), &http.Server{Handler: http.HandlerFunc(p.answerPoll)}
	hdsv3.RegisterHealthDiscoveryServiceServer(streams, &p.health)
	go streams.Serve(must(network.Listen(planeAddress))) //nolint:errcheck // it ends with Stop
	go polls.Serve(must(network.Listen(restAddress)))    //nolint:errcheck // it ends with Close
	return func() { streams.Stop(); polls.Close() }
}

// cut ends the streams, and has polls fail until the next send.
func (p *servicePlane) cut() {
	p.Cut()
	p.health.cut()
	p.polled.Store(0)
}

// send brings the server up to date on a resource, and on the others of its type.
func (p *servicePlane) send(s *service) {
	revision := p.truth[s]
	switch s {
	case polledService:
		p.allow(s, revision)
		p.polled.Store(int64(revision))
	case healthService:
		p.allow(s, revision)
		p.health.send(revision)
	default:
		p.sendType(s.typ)
	}
}

func (p *servicePlane) allow(s *service, revision int) {
	p.sent[s.text(revision)] = revision > 0 && revision < lacking
}

func wants(topic *testplane.Topic, s *service) bool {
	glob := s.name[:strings.LastIndexByte(s.name, '/')+1] + "*"
	return topic != nil && (topic.Names[s.name] || topic.Names[glob] || s.typ == xdstype.Scope || s.typ == xdstype.VirtualHost)
}

// sendType tells the stream what it lacks of a type, going only by what it has said itself.
func (p *servicePlane) sendType(typ *xdstype.Type) {
	stream, nonce := p.Latest(), p.Nonce()
	topic := stream.Topic(typ.URL)
	if topic == nil {
		return
	}
	response := testplane.Response{Type: typ.URL, Version: nonce, Nonce: nonce}
	for _, s := range services {
		if s.typ != typ || !wants(topic, s) {
			continue
		}
		revision, exists := p.truth[s]
		version, held := topic.Held[s.name]
		switch {
		// The plane does not see members go with their glob.
		case exists && (version != strconv.Itoa(revision) || typ == xdstype.Endpoint || p.said[s].code != codes.OK):
			response.Resources = append(response.Resources, testplane.Wrap(typ.URL, s.name, strconv.Itoa(revision), must(proto.Marshal(s.build(revision)))))
			p.allow(s, revision)
		case !exists && held:
			response.Removed = append(response.Removed, s.name)
		default:
			continue
		}
		p.said[s] = word{revision: revision, stream: stream, nonce: nonce, at: time.Now()}
	}
	_ = stream.Send(response) // the client may be replacing the stream
}

// deny lists a resource in resource_errors.
func (p *servicePlane) deny(s *service, code codes.Code) {
	stream, nonce := p.Latest(), p.Nonce()
	if s.typ == nil || !wants(stream.Topic(s.typ.URL), s) {
		return
	}
	p.said[s] = word{code: code, stream: stream, nonce: nonce, at: time.Now()}
	_ = stream.Send(testplane.Response{Type: s.typ.URL, Version: nonce, Nonce: nonce, Errors: []*discoveryv3.ResourceError{{ // as in sendType
		ResourceName: &discoveryv3.ResourceName{Name: s.name}, ErrorDetail: status.New(code, "denied").Proto(),
	}}})
}

// heard returns the last word on a resource, if the present stream has answered it.
func (p *servicePlane) heard(s *service) (w word, nack string, ok bool) {
	w = p.said[s]
	nack, answered := p.Answer(w.nonce)
	return w, nack, answered && w.stream != nil && w.stream == p.Latest()
}

func (p *servicePlane) answerPoll(w http.ResponseWriter, req *http.Request) {
	revision, request := int(p.polled.Load()), new(discoveryv3.DiscoveryRequest)
	body, err := io.ReadAll(req.Body)
	switch {
	case revision == 0 || err != nil || protojson.Unmarshal(body, request) != nil:
		w.WriteHeader(http.StatusServiceUnavailable)
	case request.GetVersionInfo() == strconv.Itoa(revision):
		w.WriteHeader(http.StatusNotModified)
	default:
		_, _ = w.Write(must(protojson.Marshal(&discoveryv3.DiscoveryResponse{ // the server polls again
			TypeUrl: xdstype.Assignment.URL, VersionInfo: strconv.Itoa(revision), Resources: []*anypb.Any{must(anypb.New(polledService.build(revision)))},
		})))
	}
}

// healthPlane is the HDS server.
type healthPlane struct {
	hdsv3.UnimplementedHealthDiscoveryServiceServer

	mu     sync.Mutex
	stream hdsv3.HealthDiscoveryService_StreamHealthCheckServer // nil without one
	end    chan struct{}
	report *hdsv3.EndpointHealthResponse // the latest
}

func (p *healthPlane) StreamHealthCheck(stream hdsv3.HealthDiscoveryService_StreamHealthCheckServer) error {
	end := make(chan struct{})
	p.mu.Lock()
	p.stream, p.end = stream, end
	p.mu.Unlock()
	go func() {
		for m, err := stream.Recv(); err == nil; m, err = stream.Recv() {
			p.mu.Lock()
			p.report = m.GetEndpointHealthResponse()
			p.mu.Unlock()
		}
	}()
	select {
	case <-end:
	case <-stream.Context().Done():
	}
	return status.Error(codes.Unavailable, "restarting")
}

func (p *healthPlane) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream != nil {
		close(p.end)
		p.stream = nil
	}
}

// send names the checks of a revision, or none for 0.
func (p *healthPlane) send(revision int) {
	specifier := new(hdsv3.HealthCheckSpecifier)
	if revision != 0 {
		specifier = healthService.build(revision).(*hdsv3.HealthCheckSpecifier)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream != nil {
		_ = p.stream.Send(specifier) // a new stream gets the next
	}
}

// reported gives the text of the revision that the latest report is about, and of each wrong result in it.
func (p *healthPlane) reported() (texts []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range p.report.GetEndpointsHealth() {
		address, want := e.GetEndpoint().GetAddress().GetSocketAddress(), corev3.HealthStatus_HEALTHY
		if address.GetAddress() == "127.0.0.1" {
			texts, want = append(texts, healthService.text(int(address.GetPortValue())-checkedPorts)), corev3.HealthStatus_UNHEALTHY
		}
		if e.GetHealthStatus() != want {
			texts = append(texts, fmt.Sprint("a report of ", e))
		}
	}
	return texts
}
