package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hearth/hearth/internal/test/testcert"
)

// grace lets the requests that have already chosen a host or cluster reach it.
const grace = time.Second

// churn is one kind of change. All kinds go on at once, also while the control plane is down.
type churn struct {
	name  string
	every time.Duration
	step  func(context.Context) error
}

func (r *rig) churn() []churn {
	edit := func(change func(*state)) func(context.Context) error {
		return func(context.Context) error {
			r.plane.change(change)
			return nil
		}
	}
	return []churn{
		{"control plane killed", 4 * time.Second, r.killPlane},
		{"backends replaced", 500 * time.Millisecond, r.replaceBackend},
		{"certificates rotated", time.Second, r.rotateCertificates},
		{"clusters in use, changed", 700 * time.Millisecond, edit(func(s *state) { s.ClusterEdits++ })},
		{"clusters in use, renamed", time.Second, r.renameClusters},
		{"idle clusters replaced, 10 at a time", 500 * time.Millisecond, edit(func(s *state) { s.FirstIdle += 10 })},
		{"listeners changed in place", 1500 * time.Millisecond, edit(func(s *state) { s.ChainEdits++ })},
		{"listeners replaced", 2500 * time.Millisecond, edit(func(s *state) { s.ListenerEdits++ })},
		{"listeners added and removed", time.Second, r.replaceExtraListener},
	}
}

// pause waits for between half of d and one and a half, and reports whether ctx is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d/2 + rand.N(d)):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (r *rig) killPlane(ctx context.Context) error {
	r.plane.kill()
	if err := r.proxy.awaitStat(ctx, "control_plane.connected_state", 0); err != nil {
		return err
	}
	pause(ctx, time.Second)
	if err := r.plane.start(); err != nil {
		return err
	}
	return r.proxy.awaitStat(ctx, "control_plane.connected_state", 1)
}

func (r *rig) addBackend() error {
	b, err := newBackend(r.ca)
	if err != nil {
		return err
	}
	r.backends = append(r.backends, b)
	r.plane.change(func(s *state) { s.Backends = append(s.Backends, b.ports) })
	return nil
}

// replaceBackend adds one and retires the oldest, which stops once the proxy has closed its connections to it.
func (r *rig) replaceBackend(ctx context.Context) error {
	if err := r.addBackend(); err != nil {
		return err
	}
	old := r.backends[0]
	r.backends = r.backends[1:]
	defer old.server.Close()
	old.leaving.Store(rand.N(2) == 0) // half of them ask their clients to go
	r.plane.change(func(s *state) { s.Backends = s.Backends[1:] })
	for _, port := range []int{old.ports.Plain, old.ports.TLS} {
		if err := r.proxy.awaitText(ctx, "/clusters", fmt.Sprintf("127.0.0.1:%d::", port), false); err != nil {
			return err
		}
	}
	time.Sleep(grace)
	return await(ctx, "a removed host's connections to close", func() error {
		if n := old.open.Load(); n > 0 {
			return fmt.Errorf("%d are open", n)
		}
		return nil
	})
}

// issueCertificates returns the one that the listener is to show.
func (r *rig) issueCertificates() *testcert.Cert {
	server, client := r.ca.Issue("proxy.test"), r.ca.Issue("client.test")
	r.plane.change(func(s *state) {
		s.Server, s.Client = keyPair{server.PEM, server.KeyPEM}, keyPair{client.PEM, client.KeyPEM}
	})
	return server
}

func (r *rig) rotateCertificates(ctx context.Context) error {
	want := r.issueCertificates()
	address, err := r.proxy.address("https")
	if err != nil {
		return err
	}
	var failed error // a handshake that fails is not tried again
	err = await(ctx, "the new certificate", func() error {
		conn, err := dial(address, r.tlsConfig())
		failed = err
		if err != nil {
			return nil
		}
		defer conn.Close()
		if !conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Equal(want.X509) {
			return errors.New("an older one is served")
		}
		return nil
	})
	return errors.Join(err, failed)
}

// renameClusters moves the traffic to new clusters in the order that xDS asks for: make, switch, then break.
func (r *rig) renameClusters(ctx context.Context) error {
	var old int
	r.plane.change(func(s *state) { old, s.Clusters = s.InUse, append(s.Clusters, s.InUse+1) })
	for _, kind := range clusterKinds {
		if err := r.proxy.awaitText(ctx, "/clusters", clusterName(kind, old+1)+"::127.0.0.1", true); err != nil {
			return err
		}
	}
	r.plane.change(func(s *state) { s.InUse++ })
	for kind, resource := range map[string]string{"plain": "dynamic_route_configs", "tcp": "dynamic_listeners"} {
		if err := r.proxy.awaitText(ctx, "/config_dump?resource="+resource, `"`+clusterName(kind, old)+`"`, false); err != nil {
			return err
		}
	}
	time.Sleep(grace)
	r.plane.change(func(s *state) { s.Clusters = slices.Delete(s.Clusters, 0, 1) })
	return r.proxy.awaitText(ctx, "/clusters", clusterName("plain", old)+"::", false)
}

// replaceExtraListener swaps a listener for one with another name, port and route table, and sends a request through it.
func (r *rig) replaceExtraListener(ctx context.Context) error {
	var name string
	r.plane.change(func(s *state) {
		s.Extra++
		name = s.extraName()
	})
	c := client{name: "HTTP/1.1", perConnection: 1}
	if err := await(ctx, "listener "+name, func() (err error) {
		c.address, err = r.proxy.address(name)
		return err
	}); err != nil {
		return err
	}
	return c.connection(ctx, &r.record)
}
