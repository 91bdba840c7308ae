package istio

import (
	"net/http"
	"slices"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/istio/internal/peerpb"
)

const (
	peerHeader, peerIDHeader     = "X-Envoy-Peer-Metadata", "X-Envoy-Peer-Metadata-Id"
	downstreamPeer, upstreamPeer = "downstream_peer", "upstream_peer"
	peerConfig                   = "io.istio.http.peer_metadata.Config"
)

var peerFields = &config.Fields{Rules: []config.Rule{
	{Message: peerConfig, Works: "downstream_discovery upstream_discovery downstream_propagation upstream_propagation additional_labels",
		Ignored: "shared_with_upstream"},
	{Message: peerConfig + ".DiscoveryMethod", Works: "istio_headers", Ignored: "baggage workload_discovery upstream_filter_state"},
	{Message: peerConfig + ".PropagationMethod", Works: "istio_headers"},
	{Message: peerConfig + ".IstioHeaders", Works: "skip_external_clusters"},
}}

func peerDefinition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(peerpb.Config)), Fields: peerFields, KeepsNothing: true, Build: buildPeer}
}

type peerExchange struct {
	readsClient, readsHost bool
	toClient, toHost       *peerpb.Config_IstioHeaders // nil sends nothing
	id, metadata           string                      // the node's own
	cache                  peerCache
	asked                  filter.Slot[headerSet]
}

// headerSet says which of the two headers a message has.
type headerSet uint8

const (
	withID headerSet = 1 << iota
	withMetadata
)

func buildPeer(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	r, cfg := ctx.Report, new(peerpb.Config)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	metadata, err := encodePeer(ctx.Node().GetMetadata(), cfg.GetAdditionalLabels())
	r.Fail("", err)
	e := &peerExchange{
		readsClient: headersIn(cfg.GetDownstreamDiscovery()) != nil, readsHost: headersIn(cfg.GetUpstreamDiscovery()) != nil,
		toClient: headersIn(cfg.GetDownstreamPropagation()), toHost: headersIn(cfg.GetUpstreamPropagation()),
		id: ctx.Node().GetId(), metadata: metadata, cache: peerCache{additionalLabels: cfg.GetAdditionalLabels()},
	}
	if !httpguts.ValidHeaderFieldValue(e.id) {
		r.Invalid("", "the node's id %q cannot stand in a header", e.id)
	}
	return &filter.Filter{Hooks: filter.Hooks{Request: e.request, Response: e.response, Explain: filter.Edits(e.request)}}
}

type method interface {
	GetIstioHeaders() *peerpb.Config_IstioHeaders
}

func headersIn[M method](methods []M) *peerpb.Config_IstioHeaders {
	if i := slices.IndexFunc(methods, func(m M) bool { return m.GetIstioHeaders() != nil }); i >= 0 {
		return methods[i].GetIstioHeaders()
	}
	return nil
}

func (e *peerExchange) request(x *filter.Exchange) *filter.Reply {
	if e.readsClient {
		if had := e.take(x, x.Request.Header, downstreamPeer); had != 0 {
			e.asked.Set(x, had)
		}
	}
	e.give(x, x.Request.Header, e.toHost, withID|withMetadata)
	return nil
}

// response answers only a client that has introduced itself.
func (e *peerExchange) response(x *filter.Exchange, resp *http.Response) {
	if e.readsHost {
		e.take(x, resp.Header, upstreamPeer)
	}
	e.give(x, resp.Header, e.toClient, e.asked.Get(x))
}

// take moves the headers into the filter state.
func (e *peerExchange) take(x *filter.Exchange, h http.Header, key string) (had headerSet) {
	before := len(h)
	delete(h, peerIDHeader)
	if len(h) < before {
		had |= withID
	}
	if values := h[peerHeader]; len(values) > 0 {
		had |= withMetadata
		delete(h, peerHeader)
		if p := e.cache.get(values[0]); p != nil && x.FilterState(key) == nil {
			x.SetFilterState(key, p)
		}
	}
	return had
}

func (e *peerExchange) give(x *filter.Exchange, h http.Header, how *peerpb.Config_IstioHeaders, which headerSet) {
	if how == nil || which == 0 {
		return
	}
	noted := ofCluster(x.Cluster)
	external := how.GetSkipExternalClusters() && x.Cluster != nil && (noted["external"].GetBoolValue() || x.Cluster.Name() == passthrough)
	if external || noted["disable_mx"].GetBoolValue() {
		return
	}
	values := []string{e.id, e.metadata} // a later filter may edit them in place
	if which&withID != 0 {
		h[peerIDHeader] = values[:1:1]
	}
	if which&withMetadata != 0 {
		h[peerHeader] = values[1:]
	}
}
