package server_test

import (
	"crypto/tls"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	testplane "github.com/hearth/hearth/internal/test/plane"
	"github.com/hearth/hearth/internal/test/testcert"
)

// These tests follow updates that are valid, or may be, but too large to take.

// costly is an expression of which 200 pass the limit on decoded size.
var costly = strings.Repeat("a{1000}", 15)

func costlyRoutes() []*routev3.Route {
	return slices.Repeat([]*routev3.Route{parse(new(routev3.Route), "match: {safe_regex: {regex: %q}}, direct_response: {status: 403}", costly)}, 200)
}

func TestVirtualHostPastALimitCloses(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(fromRDS("web"), ""))
		r.add(rds, tableAnswering("web", "wider", withVHDS))
		r.add(vhds, virtualHost("web/a", "a", "a1", ""), virtualHost("web/b", "b", "b1", ""))
		answers := func(want ...string) {
			t.Helper()
			same(t, "answers", want, []string{r.ask("Host: a"), r.ask("Host: b"), r.ask("Host: c"), r.ask("Host: d")})
		}
		large := &routev3.VirtualHost{Name: "web/a", Domains: []string{"a", "c"}, Routes: costlyRoutes()}
		mentions(t, r.push(vhds, false, large), "web/a", "once decoded")
		answers("status 503", "b1", "status 503", "wider")
		r.wantStat("server.closed_parts", 1)

		pass(time.Minute) // or the same NACK would be held back
		large.Domains = []string{"a", strings.Repeat("c", 1<<20)}
		mentions(t, r.push(vhds, false, large), "once decoded")
		answers("status 503", "status 503", "status 503", "status 503")
		r.wantStat("server.closed_parts", 1)

		r.add(vhds, virtualHost("web/a", "a", "a2", ""))
		answers("a2", "b1", "wider", "wider")
		r.wantStat("server.closed_parts", 0)
	})
}

func TestScopePastALimitCloses(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(fromSRDS, ""))
		a, b := scope("a", "ka", "one", ""), scope("b", "kb", "one", "")
		r.set(srds, a, b)
		r.add(rds, tableAnswering("one", "1", ""))
		large := proto.CloneOf(a)
		large.RouteConfiguration = &routev3.RouteConfiguration{VirtualHosts: []*routev3.VirtualHost{{Routes: costlyRoutes()}}}
		mentions(t, r.push(srds, true, large, b), "once decoded")
		same(t, "answers", []string{"status 503", "1"}, []string{r.ask(tenant("ka")), r.ask(tenant("kb"))})
		r.wantStat("server.closed_parts", 1)
		r.set(srds, a, b)
		r.wantReply("1", tenant("ka"))
		r.wantStat("server.closed_parts", 0)
	})
}

func TestVirtualHostWithoutRoomCloses(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(fromRDS("web"), ""))
		r.add(rds, tableAnswering("web", "wider", withVHDS))
		r.add(vhds, virtualHost("web/a", "a", "a1", ""), virtualHost("web/b", "b", "b1", ""))
		answers := func() []string { return []string{r.ask("Host: a"), r.ask("Host: b"), r.ask("Host: c")} }
		r.srv.SetMaxHeld(0)
		mentions(t, r.push(vhds, false, virtualHost("web/a", "a", "longer", "")), "web/a", "in all")
		same(t, "answers", []string{"status 503", "b1", "wider"}, answers())
		r.wantStat("server.closed_parts", 1)

		r.srv.SetMaxHeld(1 << 20)
		pass(10 * time.Second)
		same(t, "answers once there is room", []string{"longer", "b1", "wider"}, answers())
		r.wantStat("server.closed_parts", 0)
	})
}

func TestScopeWithoutRoomCloses(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(fromSRDS, ""))
		b := scope("b", "kb", "one", "")
		r.set(srds, scope("a", "ka", "one", ""), b)
		r.add(rds, tableAnswering("one", "1", ""))
		answers := func() []string { return []string{r.ask(tenant("longer")), r.ask(tenant("kb"))} }
		r.srv.SetMaxHeld(0)
		mentions(t, r.push(srds, true, scope("a", "longer", "one", ""), b), "in all")
		same(t, "answers", []string{"status 503", "1"}, answers())
		r.wantStat("server.closed_parts", 1)

		r.srv.SetMaxHeld(1 << 20)
		pass(10 * time.Second)
		same(t, "answers once there is room", []string{"1", "1"}, answers())
		r.wantStat("server.closed_parts", 0)
	})
}

// mutualTLS returns a listener's context that has its trust from SDS, and a client that ca lets in.
func mutualTLS(ca *testcert.Cert) (*tlsv3.DownstreamTlsContext, *tls.Config) {
	cfg := parse(new(tlsv3.DownstreamTlsContext), `require_client_certificate: true,
		common_tls_context: {validation_context_sds_secret_config: {name: ca, sds_config: %s}}`, ads("15s"))
	cfg.CommonTlsContext.TlsCertificates = []*tlsv3.TlsCertificate{ca.Issue("a").Proto()}
	return cfg, &tls.Config{ServerName: "a", RootCAs: ca.Pool(), Certificates: []tls.Certificate{ca.Issue("client").TLS()}}
}

func TestValidationContextPastALimitCloses(t *testing.T) {
	ca := testcert.NewCA()
	cfg, client := mutualTLS(ca)
	large := ca.Secret("ca")
	name := parse(new(tlsv3.SubjectAltNameMatcher), "san_type: DNS, matcher: {safe_regex: {regex: %q}}", costly)
	large.GetValidationContext().MatchTypedSubjectAltNames = slices.Repeat([]*tlsv3.SubjectAltNameMatcher{name}, 200)
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, withTLS(cfg))
		r.add(sds, ca.Secret("ca"))
		mentions(t, r.push(sds, false, large), "once decoded")
		same(t, "the answer", "refused", r.keep(client)())
		r.wantStat("server.closed_parts", 1)

		path, pem := filepath.Join(t.TempDir(), "ca.pem"), ca.PEM
		replaceFile(path, []byte(pem))
		r.add(sds, parse(new(tlsv3.Secret), "name: ca, validation_context: {trusted_ca: {filename: %q}}", path))
		kept := r.keep(client)
		same(t, "the answer afterwards", "routed", kept())

		must(0, os.Truncate(path, 16<<20+1))
		pass(2 * time.Second)
		same(t, "the answer with too large a file", "refused", r.keep(client)())
		pass(2 * time.Second)
		same(t, "the answer on a connection from before", "refused", kept())
		r.wantStat("server.closed_parts", 1)
		mentions(t, r.page("/status"), "a validation context is closed")
		replaceFile(path, []byte(pem))
		pass(2 * time.Second)
		same(t, "the answer with the file mended", "routed", r.keep(client)())
		r.wantStat("server.closed_parts", 0)
	})
}

func replaceFile(path string, data []byte) {
	must(0, os.WriteFile(path+".new", data, 0o600))
	must(0, os.Rename(path+".new", path))
}

func TestFilePastALimitCloses(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		path := filepath.Join(t.TempDir(), "rds.pb")
		write := func(tables ...*routev3.RouteConfiguration) {
			response := new(discoveryv3.DiscoveryResponse)
			for _, table := range tables {
				response.Resources = append(response.Resources, must(anypb.New(table)))
			}
			replaceFile(path, must(proto.Marshal(response)))
			pass(time.Second)
		}
		web := tableAnswering("web", "one", "")
		write(web)
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(fmt.Sprintf("rds: {route_config_name: web, config_source: {path_config_source: {path: %q}}}", path), ""))
		r.wantReply("one")

		write(tableAnswering("web", "two", ""), &routev3.RouteConfiguration{Name: "other", VirtualHosts: []*routev3.VirtualHost{{Routes: costlyRoutes()}}})
		r.wantReply("two") // a binary file's resources are limited one by one
		write(web)

		replaceFile(path, make([]byte, 32<<20+1))
		pass(3 * time.Second)
		r.wantReply("status 503")
		r.wantStat("server.closed_parts", 1)
		replaceFile(path, []byte{0xff})
		pass(time.Second)
		r.wantReply("status 503")
		write(web)
		r.wantReply("one")
		r.wantStat("server.closed_parts", 0)
	})
}

const responseLimit = 1 << 14

// topic is one type on one stream.
type topic struct {
	stream  *testplane.Stream
	typeURL string
}

// answerStreams answers each first request for a while, with the messages of its type. For the type that is oversize it sends
// too much instead.
func (r *rig) answerStreams(d time.Duration, messages map[string]proto.Message, oversize string, answered map[topic]bool) {
	for end := time.Now().Add(d); time.Now().Before(end); pass(100 * time.Millisecond) {
		for _, typeURL := range slices.Sorted(maps.Keys(messages)) {
			stream := r.Asking(typeURL)
			if stream == nil || answered[topic{stream, typeURL}] {
				continue
			}
			answered[topic{stream, typeURL}] = true
			m, version := messages[typeURL], r.Nonce()
			wire := must(proto.Marshal(m))
			if typeURL == oversize {
				wire = make([]byte, responseLimit)
			}
			resources := []*discoveryv3.Resource{testplane.Wrap(typeURL, cache.GetResourceName(m), version, wire)}
			_ = stream.Send(testplane.Response{Type: typeURL, Version: version, Nonce: version, Resources: resources}) // it may have ended
			synctest.Wait()
		}
	}
}

func TestResponsePastALimitClosesItsOwnType(t *testing.T) {
	ca := testcert.NewCA()
	secure, client := mutualTLS(ca)
	for name, c := range map[string]struct {
		oversize string
		more     map[string]proto.Message
		closed   string
	}{
		"LDS":  {lds, nil, "refused"},
		"RDS":  {rds, nil, "status 503"},
		"CDS":  {cds, nil, "1"},
		"EDS":  {eds, nil, "1"},
		"SDS":  {sds, map[string]proto.Message{lds: withTLS(secure), sds: ca.Secret("ca")}, "refused"},
		"ECDS": {ecds, map[string]proto.Message{lds: front(discovered(managerType, "")), ecds: liveFilter(manager(fromRDS("web"), ""))}, "refused"},
		"SRDS": {srds, map[string]proto.Message{lds: httpFront(fromSRDS, ""), srds: scope("a", "ka", "web", "")}, "status 503"},
		"VHDS": {vhds, map[string]proto.Message{rds: tableAnswering("web", "wider", withVHDS), vhds: virtualHost("web/a", "a", "1", "")}, "status 503"},
	} {
		t.Run(name, func(t *testing.T) {
			variants := bothVariants
			if c.oversize == vhds {
				variants = deltaOnly
			}
			variants(t, func(t *testing.T, r *rig) {
				messages := map[string]proto.Message{
					cds: edsCluster("api", "15s", ""), eds: assignment("api", 1), lds: httpFront(fromRDS("web"), ""), rds: routes("web", "api"),
				}
				maps.Copy(messages, c.more)
				ask, open := func() string { return r.ask("Host: a", tenant("ka")) }, "1"
				if c.oversize == sds {
					ask, open = func() string { return r.keep(client)() }, "routed"
				}
				r.options.XDSMaxResponseSize = responseLimit
				r.backend(1)
				r.boot("cds_config: "+ads("0s")+", "+listenersOnly, "")
				answered := map[topic]bool{}
				r.answerStreams(time.Second, messages, "", answered)
				same(t, "the answer at first", open, ask())

				delete(answered, topic{r.Asking(c.oversize), c.oversize})
				r.answerStreams(20*time.Second, messages, c.oversize, answered)
				same(t, "the answer", c.closed, ask())
				closed := 1
				if c.closed == open {
					closed = 0
				}
				r.wantStat("server.closed_parts", closed)

				r.answerStreams(45*time.Second, messages, "", answered)
				same(t, "the answer afterwards", open, ask())
				r.wantStat("server.closed_parts", 0)
			})
		})
	}
}
