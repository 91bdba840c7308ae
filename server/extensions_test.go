package server_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/upstream"
	endpoints "github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
)

const (
	extensionURL    = "type.googleapis.com/test.Extension"
	extensionConfig = `{name: test, typed_config: {"@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: ` + extensionURL + `}}`
	ownPolicy       = "load_balancing_policy: {policies: [{typed_extension_config: " + extensionConfig + "}]}"
	ownType         = "cluster_type: " + extensionConfig
	checkTimes      = "timeout: 1s, interval: 1s, no_traffic_interval: 1s, healthy_threshold: 1, unhealthy_threshold: 1"
	ownCheck        = "health_checks: [{" + checkTimes + ", custom_health_check: " + extensionConfig + "}]"
)

// listed is a static cluster with these further fields.
func listed(name, fields string, ports ...int) *clusterv3.Cluster {
	c := parse(new(clusterv3.Cluster), "name: %q, %s", name, fields)
	c.LoadAssignment = assignment(name, ports...)
	return c
}

// misbehaving runs f with a function that panics, and with one that blocks until f has returned and the server is closed.
func misbehaving(t *testing.T, f func(t *testing.T, r *rig, fault func(), cause string)) {
	for _, cause := range []string{"panic", "did not return"} {
		t.Run(cause, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				r, release := newRig(t, false), make(chan struct{})
				defer close(release)
				f(t, r, func() {
					if cause == "panic" {
						panic("boom")
					}
					<-release
				}, cause)
				r.srv.Close()
			})
		})
	}
}

type algorithmFunc func(extension.Offer) extension.Picker

func (f algorithmFunc) NewPicker(o extension.Offer) extension.Picker { return f(o) }

func (r *rig) withPolicy(a algorithmFunc) {
	r.options.Policies = map[string]upstream.Policy{extensionURL: {Build: func(extension.Context, config.Report) extension.Balancing {
		return extension.Balancing{Algorithm: a}
	}}}
	r.start(clustersOnly)
	r.set(cds, listed("odd", ownPolicy, 1, 2), staticCluster("red", 3))
}

func TestFaultyBuildCostsItsCluster(t *testing.T) {
	misbehaving(t, func(t *testing.T, r *rig, fault func(), cause string) {
		r.options.Policies = map[string]upstream.Policy{extensionURL: {Build: func(extension.Context, config.Report) (b extension.Balancing) { fault(); return b }}}
		r.options.Checkers = map[string]upstream.Checker{extensionURL: {Build: func(extension.Context, config.Report) (p extension.Probe) { fault(); return p }}}
		r.options.Discovery = map[string]upstream.Discovery{extensionURL: {Build: func(extension.Context, config.Report) extension.Source { fault(); return nil }}}
		r.serving()
		wantErr(t, r.srv.SetHosts("odd", loopback(2)))
		for _, fields := range []string{ownPolicy, ownCheck, ownType} {
			mentions(t, fmt.Sprint(r.srv.SetCluster(listed("odd", fields, 3))), "odd", "Build", cause)
			r.wantPort("odd", 2)
		}
	})
}

func TestEmptyExtensionsAreRejected(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, false)
		r.options.Policies = map[string]upstream.Policy{extensionURL: {Build: func(extension.Context, config.Report) (b extension.Balancing) { return b }}}
		r.options.Checkers = map[string]upstream.Checker{extensionURL: {Build: func(extension.Context, config.Report) (p extension.Probe) { return p }}}
		r.options.Discovery = map[string]upstream.Discovery{extensionURL: {Build: func(extension.Context, config.Report) extension.Source { return nil }}}
		r.serving()
		for fields, path := range map[string]string{ownPolicy: "load_balancing_policy", ownCheck: "health_checks", ownType: "cluster_type"} {
			mentions(t, fmt.Sprint(r.srv.SetCluster(listed("odd", fields, 3))), path)
		}
	})
}

func TestFaultyPickerCostsItsRequest(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, false)
		var pick func() int
		r.withPolicy(func(extension.Offer) extension.Picker {
			return extension.PickerFunc(func(extension.Request) int { return pick() })
		})
		for cause, fault := range map[string]func() int{"boom": func() int { panic("boom") }, "offered 2": func() int { return 2 }, "-7": func() int { return -7 }} {
			pick = fault
			_, err := r.srv.Cluster("odd").Pick(upstream.Hint{})
			wantErr(t, err, upstream.ErrExtension)
			mentions(t, err.Error(), "odd", cause)
			pick = func() int { return 1 }
			r.wantPort("odd", 2)
		}
		pass(time.Second)
		mentions(t, r.log.String(), "an extension failed")
	})
}

func TestFaultyNewPickerCostsItsClustersRequests(t *testing.T) {
	misbehaving(t, func(t *testing.T, r *rig, fault func(), cause string) {
		r.withPolicy(func(extension.Offer) extension.Picker { fault(); return nil })
		go func() { _, _ = r.srv.Cluster("odd").Pick(upstream.Hint{}) }()
		pass(time.Second)
		_, err := r.srv.Cluster("odd").Pick(upstream.Hint{})
		wantErr(t, err, upstream.ErrExtension)
		mentions(t, err.Error(), "NewPicker", cause)
		r.wantPort("red", 3)
		r.page("/stats")
		r.set(cds, staticCluster("odd", 1))
		r.wantPort("odd", 1)
	})
}

func TestFaultyCheckCostsItsHost(t *testing.T) {
	misbehaving(t, func(t *testing.T, r *rig, fault func(), _ string) {
		r.options.Checkers = map[string]upstream.Checker{extensionURL: {Build: func(extension.Context, config.Report) extension.Probe {
			return extension.Probe{Check: func(_ context.Context, target extension.Target) (extension.Verdict, error) {
				if target.Addr.String() == "127.0.0.1:1" {
					fault()
				}
				return extension.Verdict{}, nil
			}}
		}}}
		r.start(clustersOnly)
		r.set(cds, listed("odd", ownCheck, 1, 2))
		pass(10 * time.Second)
		r.wantReady(true)
		r.wantPort("odd", 2)
		r.wantPort("odd", 2)
		mentions(t, r.srv.Cluster("odd").Hosts()[0].Host.Reason(), "fails its health check: ")
	})
}

func TestFaultyWatchKeepsItsHosts(t *testing.T) {
	misbehaving(t, func(t *testing.T, r *rig, fault func(), _ string) {
		r.options.Discovery = map[string]upstream.Discovery{extensionURL: {Build: func(extension.Context, config.Report) extension.Source {
			return extension.Watched{Parts: []extension.Part{{Watch: func(_ context.Context, set func(*endpoints.Assignment) error) (time.Duration, error) {
				if err := set(endpoints.Of(loopback(1))); err != nil || set(endpoints.Of(netip.AddrPort{})) == nil {
					t.Errorf("good endpoints gave %v, or bad ones were taken", err)
				}
				fault()
				return 0, nil
			}}}}
		}}}
		r.start(clustersOnly)
		r.set(cds, listed("odd", ownType))
		pass(time.Minute)
		r.wantReady(true)
		r.wantPort("odd", 1)
	})
}

func TestProgramReadsItsOwnProtocolOptions(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		const options = `typed_extension_protocol_options: {own: {"@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: `
		r := newRig(t, false)
		r.options.ProtocolOptions = map[string]*config.Fields{extensionURL: nil}
		r.serving()
		wantErr(t, r.srv.SetCluster(listed("odd", options+extensionURL+"}}", 1)))
		same(t, "options", extensionURL, config.TypeURL(r.srv.Cluster("odd").ProtocolOptions("own")))
		wantErr(t, r.srv.SetCluster(listed("odd", options+"type.googleapis.com/test.Other}}", 1)), errors.ErrUnsupported)
	})
}

func TestOwnShortagesBlameNoHost(t *testing.T) {
	for _, shortage := range []error{syscall.EMFILE, syscall.EADDRNOTAVAIL} {
		bubble.Test(t, func(t *testing.T) {
			r, began := newRig(t, false), time.Now()
			r.backend(1)
			r.options.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
				if age := time.Since(began); age > 5*time.Second && age < time.Minute {
					return nil, &net.OpError{Op: "dial", Err: shortage}
				}
				return r.net.Dial(ctx, network, address)
			}
			r.start(clustersOnly)
			r.set(cds, listed("red", "outlier_detection: {consecutive_5xx: 1, max_ejection_percent: 100}, health_checks: [{"+
				checkTimes+", reuse_connection: false, tcp_health_check: {}}]", 1))
			pass(10 * time.Second)
			_, err := r.fetch(t.Context(), "red")
			wantErr(t, err, shortage)
			_, err = r.srv.Cluster("red").Dial(t.Context())
			wantErr(t, err, shortage)
			pass(10 * time.Second)
			r.wantStat("cluster.red.membership_healthy", 1)
			r.wantStat("cluster.red.health_check.failure", 0)
			pass(time.Minute)
			same(t, "answer", "1", must(r.fetch(t.Context(), "red")))
		})
	}
}
