package source

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/xds"
)

// polling is the checked part of an ApiConfigSource that concerns REST.
type polling struct {
	clusters         []string
	refresh, timeout time.Duration
}

func (s *Set) parsePolling(cfg *corev3.ApiConfigSource, r config.Report) *polling {
	p := &polling{
		clusters: cfg.GetClusterNames(),
		refresh:  max(r.Duration("refresh_delay", cfg.GetRefreshDelay(), 0), minPollInterval),
		timeout:  r.Duration("request_timeout", cfg.GetRequestTimeout(), time.Second),
	}
	if cfg.GetRefreshDelay() == nil {
		r.Invalid("refresh_delay", "is required for a REST source")
	}
	if len(cfg.GetGrpcServices()) > 0 {
		r.Invalid("grpc_services", "a REST source takes cluster_names instead")
	}
	if len(p.clusters) == 0 {
		r.Invalid("cluster_names", "a REST source needs a cluster")
	}
	for i, name := range p.clusters {
		s.backing(name, r.Index("cluster_names", i))
	}
	return p
}

// restTransport polls for one type. A stream is a run of polls of one cluster, and ends at the first that fails.
type restTransport struct {
	*polling
	typ       *xdstype.Type
	roundTrip func(cluster string, req *http.Request) (*http.Response, error)
	opened    atomic.Uint64
}

func (t *restTransport) Open(ctx context.Context) (xds.Stream, error) {
	cluster := t.clusters[(t.opened.Add(1)-1)%uint64(len(t.clusters))]
	return &restStream{restTransport: t, ctx: ctx, cluster: cluster, asked: make(chan struct{}, 1)}, nil
}

type restStream struct {
	*restTransport
	ctx     context.Context
	cluster string
	asked   chan struct{} // there are names that no poll has had

	mu     sync.Mutex
	latest *discoveryv3.DiscoveryRequest

	polled bool // belongs to Recv
}

// Send keeps the request for the next poll, which a change of names brings forward.
func (s *restStream) Send(m proto.Message) error {
	req, ok := m.(*discoveryv3.DiscoveryRequest)
	if !ok {
		return errors.ErrUnsupported
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest == nil || !slices.Equal(s.latest.GetResourceNames(), req.GetResourceNames()) {
		select {
		case s.asked <- struct{}{}:
		default:
		}
	}
	s.latest = req
	return nil
}

func (s *restStream) Recv() ([][]byte, error) {
	var due <-chan time.Time
	if s.polled {
		due = time.After(s.refresh + rand.N(s.refresh))
	}
	whole := false
	select {
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	case <-due:
	case <-s.asked:
		whole = true
	}
	s.polled = true
	s.mu.Lock()
	request := proto.CloneOf(s.latest)
	s.mu.Unlock()
	request.ResponseNonce = ""
	if whole { // a server keeps no state, and would answer the present version with 304 whatever the names
		request.VersionInfo = ""
	}
	body, err := s.post(request)
	if err != nil {
		return nil, err
	}
	wire, err := s.translate(body)
	if err != nil {
		return nil, unreadable(err)
	}
	return [][]byte{wire}, nil
}

func (s *restStream) post(request *discoveryv3.DiscoveryRequest) ([]byte, error) {
	text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(request)
	if err != nil {
		return nil, err
	}
	ctx, cancel := s.ctx, func() {}
	if s.timeout > 0 {
		ctx, cancel = context.WithTimeout(ctx, s.timeout)
	}
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://cluster"+s.typ.RESTPath, bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	req.Host = authorityOf(s.cluster)
	req.Header.Set("Content-Type", "application/json")
	resp, err := s.roundTrip(s.cluster, req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
	case http.StatusNotModified:
		return nil, xds.ErrNotModified
	default:
		return nil, fmt.Errorf("cluster %q answered POST %s with status %d", s.cluster, s.typ.RESTPath, resp.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, protoyaml.MaxFileSize+1))
	if len(body) > protoyaml.MaxFileSize {
		return nil, unreadable(fmt.Errorf("the answer to POST %s is %w: it has more than %d MiB", s.typ.RESTPath, protoyaml.ErrLimit, protoyaml.MaxFileSize>>20))
	}
	return body, err
}

// translate turns JSON into an encoded response. A resource with a fault becomes one of its resource_errors.
func (s *restStream) translate(body []byte) ([]byte, error) {
	origin := "POST " + s.typ.RESTPath
	if !bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) { // or it would pass for a response that removes everything
		return nil, fmt.Errorf("%s: the answer is not a JSON object", origin)
	}
	response := new(discoveryv3.DiscoveryResponse)
	faults, err := byResource(protoyaml.Unmarshal(origin, body, response))
	if err != nil {
		return nil, err
	}
	c := sortOut(origin, response, faults, s.typ)
	response.TypeUrl, response.Resources, response.ResourceErrors = s.typ.URL, nil, append(response.ResourceErrors, c.faults...)
	for _, res := range c.resources {
		wrapped, err := anypb.New(res)
		if err != nil {
			return nil, err
		}
		response.Resources = append(response.Resources, wrapped)
	}
	return proto.Marshal(response)
}
