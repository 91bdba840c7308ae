package headermutation_test

import (
	"fmt"
	"net/http"
	"testing"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/headermutation"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const kind = "filters.http.header_mutation.v3.HeaderMutation"

func setup(fields string) proxytest.Setup {
	return proxytest.Setup{
		Definitions: []filter.Definition{headermutation.Definition()}, Filters: proxytest.Filter("edit", kind, fields), Web: proxytest.Echo("X-Via"),
	}
}

func via(value string) string {
	return fmt.Sprintf("mutations: {request_mutations: [%s], response_mutations: [%[1]s]}", "{append: {header: {key: x-via, value: "+value+"}}}")
}

func TestEveryLevelAppliesInTheConfiguredOrder(t *testing.T) {
	for wins, want := range map[bool]string{false: "own,route,host", true: "own,host,route"} {
		s := setup(fmt.Sprint(via("own"), ", most_specific_header_mutations_wins: ", wins))
		s.Host, s.Routes = proxytest.PerRoute("edit", kind+"PerRoute", via("host")), proxytest.Route("/", proxytest.PerRoute("edit", kind+"PerRoute", via("route")))
		answer := s.Start(t).Get("/")
		proxytest.Same(t, "the request", "200 / "+want, answer.String())
		proxytest.Same(t, "the response", want, answer.Headers("X-Via"))
	}
}

func TestQueryValuesStayValues(t *testing.T) {
	p := setup(`mutations: {query_parameter_mutations: [{remove: admin}, {append: {record: {key: a, value: "%REQ(x-a)%"}}},
		{append: {record: {key: b, value: new}, action: ADD_IF_ABSENT}}, {append: {record: {key: c, value: new}, action: OVERWRITE_IF_EXISTS}}]}`).Start(t)
	proxytest.Same(t, "all absent", "200 /p?a=1%26admin%3D1&b=new", p.Get("/p", "X-A: 1&admin=1").String())
	proxytest.Same(t, "all present", "200 /p?a=0&b=old&a=1&c=new", p.Get("/p?%61dmin=1&a=0&b=old&c=old", "X-A: 1").String())
}

func TestResponseTrailersAreEdited(t *testing.T) {
	s := setup("mutations: {response_trailers_mutations: [{remove: x-secret}, {append: {header: {key: x-added, value: b}}}]}")
	s.Manager, s.Routes = "http_protocol_options: {enable_trailers: true}", "{match: {prefix: /}, route: {cluster: trailing}}"
	s.Clusters = []string{proxytest.Cluster("trailing", "http2_protocol_options: {}", proxytest.Backend(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "body")
		w.(http.Flusher).Flush()
		w.Header().Set(http.TrailerPrefix+"X-Secret", "a")
	}))}
	proxytest.Same(t, "trailers", http.Header{"X-Added": {"b"}}, s.Start(t).Get("/").Trailer)
}
