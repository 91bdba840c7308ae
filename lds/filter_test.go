package lds_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/lds"
)

// before puts a filter at the head of a chain's filters.
func before(filter, chain string) string { return strings.Replace(chain, "[", "["+filter+", ", 1) }

func TestNonTerminalFilter(t *testing.T) {
	everyOther := func(fc *lds.FilterContext, _ *anypb.Any) (lds.Filter, error) {
		next, seen, open := fc.Next(), fc.Counter("gate", "front", "seen"), fc.Gauge("gate", "front", "open")
		return func(ctx context.Context, c *lds.Conn) {
			open.Add(1)
			defer open.Add(-1)
			if seen.Add(1)%2 == 1 {
				next(ctx, c)
			}
		}, nil
	}
	inMemory(t, withCustom(everyOther), func(r *rig) {
		r.serve(simple("front", one, before(custom, say("a"))))
		equal(r, "answers", r.probe(one)+" "+r.probe(one), "a closed")
		r.ack(simple("front", one, before(custom, say("b"))))
		equal(r, "answer", r.open(one).ask(""), "b")
		r.stat("gate.front.seen", 3)
		r.stat("gate.front.open", 1)

		r.nack(`filters\[0\]: custom is not a terminal filter`, simple("front", one, "filters: ["+custom+"]"))
		r.nack(`filters\[1\]: custom would never run`, simple("front", one, strings.TrimSuffix(say("c"), "]")+", "+custom+"]"))
		r.ack()
		time.Sleep(2 * drainTime)
		equal(r, "statistics outlive their filter", strings.Contains(r.statsPage(), "gate."), false)
	})
}

func TestSkippedFilters(t *testing.T) {
	const exchange = `{name: mx, typed_config: {"@type": type.googleapis.com/xds.type.v3.TypedStruct,
		type_url: type.googleapis.com/envoy.tcp.metadataexchange.config.MetadataExchange}}`
	inMemory(t, defaults, func(r *rig) {
		r.serve(simple("front", one, before(exchange, before("{name: left-out}", say("a")))))
		equal(r, "answer", r.probe(one), "a")
	})
}

func TestTypedStructIsUnwrapped(t *testing.T) {
	wrapped := func(value string) string {
		return `filters: [{name: routed, typed_config: {"@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: ` + routedType + `, value: ` + value + `}}]`
	}
	inMemory(t, defaults, func(r *rig) {
		r.publish(resource.RouteType, routes("web", "a"))
		r.serve(simple("front", one, wrapped("{route_config_name: web, config_source: {ads: {}}}")))
		equal(r, "answer", r.probe(one), "a")
		r.nack(`filters\[0\].typed_config.value.*misspelt`, simple("front", one, wrapped("{misspelt: 1}")))
	})
}

func TestBadFactoryCostsOnlyItsListener(t *testing.T) {
	for want, fault := range map[string]func(*lds.FilterContext) error{
		"typed_config: no good":       func(*lds.FilterContext) error { return errors.New("no good") },
		"typed_config.a.b: no good":   func(fc *lds.FilterContext) error { fc.Report.At("a").Fail("b", errors.New("no good")); return nil },
		"typed_config: panic: broken": func(*lds.FilterContext) error { panic("broken") },
		"did not return":              func(*lds.FilterContext) error { time.Sleep(2 * guard.Limit); return nil },
		"returned no filter":          func(*lds.FilterContext) error { return nil },
	} {
		var hooks chan struct{}
		factory := func(fc *lds.FilterContext, _ *anypb.Any) (lds.Filter, error) {
			fc.OnClose(func() { close(hooks); panic("while closing") })
			return nil, fault(fc)
		}
		inMemory(t, withCustom(factory), func(r *rig) {
			hooks = make(chan struct{})
			r.serve()
			r.nack("bad.*"+want, simple("bad", one, "filters: ["+custom+"]"), simple("good", two, say("good")))
			equal(r, "answers", r.probe(one)+" "+r.probe(two), "refused good")
			<-hooks
		})
	}
}

func TestPanicLosesOnlyItsConnection(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.serve(simple("front", one, say("a")))
		other := r.open(one)
		equal(r, "answers", r.open(one).ask("panic!")+" "+other.ask("")+" "+r.probe(one), "closed a a")
		r.stat("listener.127.0.0.1_1.downstream_cx_active", 1)
	})
}

func TestAcceptOutlastsALackOfDescriptors(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.serve(simple("front", one, say("a")))
		start := time.Now()
		for range 20 {
			r.network.sockets[one].errs <- syscall.EMFILE
		}
		equal(r, "paused between attempts", time.Since(start) > 10*time.Second, true)
		equal(r, "answer", r.probe(one), "a")
	})
}

func TestAwait(t *testing.T) {
	var done func()
	waiting := func(fc *lds.FilterContext, _ *anypb.Any) (lds.Filter, error) {
		done = fc.Await("the cache", time.Hour)
		return fc.Next(), nil
	}
	inMemory(t, withCustom(waiting), func(r *rig) {
		r.serve()
		r.ack(simple("front", one, before(custom, say("a"))))
		time.Sleep(time.Minute)
		equal(r, "answer", r.probe(one), "refused")
		r.do(func() { r.matches(fmt.Sprint(r.env.Progress().Pending), "front.*the cache") })
		done()
		r.stat("listener_manager.total_listeners_active", 1)

		r.ack(listener("front", one, "filter_chains: [{%s}], default_filter_chain: {%s}", before(custom, say("a")), say("b")))
		equal(r, "a chain that is kept does not wait again", r.states(), "front:active")
	})
}

func TestFilterSecrets(t *testing.T) {
	ca := testcert.NewCA()
	checking := func(fc *lds.FilterContext, _ *anypb.Any) (lds.Filter, error) {
		pair := fc.Certificate(parse(new(tlsv3.SdsSecretConfig), "{name: identity, sds_config: {ads: {}}}"))
		verify := fc.Verifier(parse(new(tlsv3.SdsSecretConfig), "{name: trust, sds_config: {ads: {}}}"))
		return answering(fc, func() string {
			cert, err := pair()
			if err != nil {
				return err.Error()
			}
			return fmt.Sprint(cert.Leaf.DNSNames, verify([]*x509.Certificate{cert.Leaf}, x509.ExtKeyUsageClientAuth) == nil)
		}), nil
	}
	inMemory(t, withCustom(checking), func(r *rig) {
		r.serve(simple("front", one, "filters: ["+custom+"]"))
		r.matches(r.probe(one), "identity.*not received")
		r.push(resource.SecretType, ca.Secret("trust"), ca.Issue("a.test").Secret("identity"))
		equal(r, "answer", r.probe(one), "[a.test] true")
		r.push(resource.SecretType, ca.Secret("trust"), testcert.NewCA().Issue("b.test").Secret("identity"))
		equal(r, "answer", r.probe(one), "[b.test] false")
	})
}

func TestInspectorTimeout(t *testing.T) {
	for fields, want := range map[string]string{
		"": "closed",
		"continue_on_listener_filters_timeout: true,": "a",
	} {
		inMemory(t, defaults, func(r *rig) {
			r.serve(listener("front", one, "%s listener_filters: [%s], filter_chains: [{%s}]", fields, filter("http_inspector"), say("a")))
			c := r.open(one)
			fmt.Fprint(c, "GET /slow")
			time.Sleep(16 * time.Second)
			equal(r, "answer", c.ask(""), want)
			r.stat("listener.127.0.0.1_1.downstream_pre_cx_timeout", 1)
		})
	}
}

func TestFilterDisabled(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.serve(listener("front", one, `additional_addresses: [{address: %s}, {address: %s}],
			listener_filters: [{name: envoy.filters.listener.http_inspector, filter_disabled: {or_match: {rules: [
				{destination_port_range: {start: 1, end: 2}},
				{and_match: {rules: [{any_match: true}, {not_match: {destination_port_range: {start: 0, end: 3}}}]}}]}}}],
			filter_chains: [{filter_chain_match: {application_protocols: [http/1.1]}, %s}, {%s}]`,
			socketAddress(two), socketAddress(three), say("http"), say("tcp")))
		const line = "GET / HTTP/1.1"
		equal(r, "answers", r.open(one).ask(line)+" "+r.open(two).ask(line)+" "+r.open(three).ask(line), "tcp http tcp")
	})
}

func TestOriginalDestination(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		r.serve(
			listener("entry", one, "use_original_dst: true, filter_chains: [{%s}, {filter_chain_match: {destination_port: 9}, %s}]", say("entry"), say("nine")),
			listener("exact", "192.0.2.1:80", "bind_to_port: false, filter_chains: [{%s}]", say("exact")),
			listener("wild", "0.0.0.0:80", "bind_to_port: false, listener_filters: [%s], filter_chains: [{filter_chain_match: {transport_protocol: raw_buffer}, %s}]",
				filter("tls_inspector"), say("wild")),
		)
		equal(r, "binds", r.network.binds, 1)
		for original, want := range map[string]string{
			"192.0.2.1:80": "exact 192.0.2.1:80", "192.0.2.2:80": "wild 192.0.2.2:80", "192.0.2.1:9": "nine 192.0.2.1:9",
			"[2001:db8::1]:80": "entry [2001:db8::1]:80", one: "entry invalid AddrPort",
		} {
			conn, err := r.network.dial(one, original)
			r.must(err)
			c := newClient(conn)
			equal(r, original, c.ask("")+" "+c.ask("destination?"), want)
		}
	})
}

func TestSilentTLSClientIsTimedOut(t *testing.T) {
	inMemory(t, defaults, func(r *rig) {
		l := simple("front", one, say("a"))
		l.FilterChains[0].TransportSocket = testcert.Socket(&tlsv3.DownstreamTlsContext{
			CommonTlsContext: &tlsv3.CommonTlsContext{TlsCertificates: []*tlsv3.TlsCertificate{testcert.NewCA().Issue("a.test").Proto()}},
		})
		r.serve(l)
		r.open(one)
		secure := newClient(tls.Client(r.open(one), &tls.Config{InsecureSkipVerify: true}))
		secure.ask("")
		time.Sleep(2 * time.Minute)
		r.stat("listener.127.0.0.1_1.downstream_cx_transport_socket_connect_timeout", 1)
		equal(r, "a client that finished its handshake", secure.ask(""), "a")
	})
}

func TestCompileThatNeverReturnsDoesNotHoldUpClose(t *testing.T) {
	var calls atomic.Int64
	var release chan struct{}
	stuck := func(fc *lds.FilterContext, _ *anypb.Any) (lds.Filter, error) {
		from := lds.RouteSource{Name: "web", Source: parse(new(corev3.ConfigSource), "{ads: {}}")}
		lds.WatchRoutes(fc, from, func(r lds.Report, _ *routev3.RouteConfiguration) (bool, error) {
			calls.Add(1)
			<-release
			r.Unsupported("name", "a finding that comes too late")
			return true, nil
		})
		return fc.Next(), nil
	}
	inMemory(t, withCustom(stuck), func(r *rig) {
		release = make(chan struct{})
		defer close(release)
		r.publish(resource.RouteType, routes("web", "a"))
		r.serve(simple("front", one, before(custom, say("a"))))

		closed := make(chan struct{})
		go func() {
			r.env.Sources.Close()
			r.Close()
			r.env.Loop.Close()
			close(closed)
		}()
		select {
		case <-closed:
		case <-time.After(patience):
			r.Error("Close is still waiting")
		}
		equal(r, "calls", calls.Load(), 1)
	})
}

func TestCompileThatHangsClosesTheTable(t *testing.T) {
	slow := func(fc *lds.FilterContext, _ *anypb.Any) (lds.Filter, error) {
		from := lds.RouteSource{Name: "web", Source: parse(new(corev3.ConfigSource), "{ads: {}}")}
		table := lds.WatchRoutes(fc, from, func(_ lds.Report, table *routev3.RouteConfiguration) (string, error) {
			name := table.GetVirtualHosts()[0].GetName()
			if name == "slow" {
				time.Sleep(time.Minute)
			}
			return name, nil
		})
		return answering(fc, func() string { return fmt.Sprint(table.Load()) }), nil
	}
	inMemory(t, withCustom(slow), func(r *rig) {
		r.publish(resource.RouteType, routes("web", "a"))
		r.serve(simple("front", one, "filters: ["+custom+"]"))
		r.matches(r.probe(one), "true")
		r.publish(resource.RouteType, routes("web", "slow"))
		time.Sleep(31 * time.Second)
		r.matches(r.probe(one), "false")
		r.matches(r.notices(), "the whole table is closed: .*did not return")
		time.Sleep(time.Minute)
		r.matches(r.probe(one), "false")
		equal(r, "NACK", r.push(resource.RouteType, routes("web", "b")), "")
		r.matches(r.probe(one), "b ?true")
	})
}

func TestClosedVerifierCutsItsChain(t *testing.T) {
	checking := func(fc *lds.FilterContext, _ *anypb.Any) (lds.Filter, error) {
		fc.Verifier(parse(new(tlsv3.SdsSecretConfig), "{name: trust, sds_config: {ads: {}}}"))
		return fc.Next(), nil
	}
	inMemory(t, withCustom(checking), func(r *rig) {
		ca := testcert.NewCA()
		r.publish(resource.SecretType, ca.Secret("trust"))
		r.serve(twoPorts(before(custom, say("private")), say("public")))
		private, public := r.connected(one), r.connected(two)
		stricter := ca.Secret("trust")
		stricter.GetValidationContext().CustomValidatorConfig = &corev3.TypedExtensionConfig{
			Name: "own", TypedConfig: &anypb.Any{TypeUrl: "type.googleapis.com/acme.Validator"},
		}
		r.matches(r.push(resource.SecretType, stricter), "unsupported")
		equal(r, "answers", r.answer(private, public), "closed public")
	})
}
