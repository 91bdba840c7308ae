package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/bench/internal/mesh"
	"github.com/hearth/hearth/bench/internal/report"
	"github.com/hearth/hearth/internal/test/peer"
)

// peerChanges is the most changes in a sample of peers. Each waits for requests through the proxy.
const peerChanges = 100

// stage is the samples of one part of a binary's life.
type stage struct{ cpu, wall, peak []float64 }

// The stages.
const (
	toReady = iota
	toEffect
	forResend
	stages
)

// peers measures the binary and each -peer from outside, by turns. Each sample is a new process.
func (s *suite) peers(ctx context.Context) error {
	hearth, err := s.hearthCommand(ctx)
	if err != nil {
		return err
	}
	o, err := s.newObserver(ctx)
	if err != nil {
		return err
	}
	samples := make([][stages]stage, 1+len(s.peerCommands))
	var steps []func() error
	for i, command := range append([]string{hearth}, s.peerCommands...) {
		steps = append(steps, func() error {
			if err := o.observe(ctx, command, &samples[i]); err != nil {
				return fmt.Errorf("%s: %w", command, err)
			}
			return nil
		})
	}
	if err := s.repeat(ctx, describe(o.rig.mesh), s.count, steps...); err != nil {
		return err
	}
	for i, command := range s.peerCommands {
		subject := filepath.Base(strings.Trim(strings.Fields(command)[0], `'"`))
		if len(s.peerCommands) > 1 {
			subject = fmt.Sprintf("%s (%d)", subject, i+1)
		}
		for j, part := range [stages]struct{ name, work string }{
			{"Ready", "From start to ready, " + describe(o.rig.mesh)}, {"Update", "One host changed, until it is in effect and ACKed"}, {"Resend", "Full resend"},
		} {
			name, own, other := fmt.Sprintf("Peer%s/peer=%d", part.name, i+1), samples[0][j], samples[i+1][j]
			s.results.Add(report.Row{Name: name, Work: part.work + ": CPU", Unit: report.CPU, Hearth: own.cpu, Peer: report.Of(subject, other.cpu)})
			s.results.Add(report.Row{Name: name, Work: "… time", Unit: report.Time, Hearth: own.wall, Peer: report.Of(subject, other.wall)})
			s.results.Add(report.Row{Name: name, Work: "… peak memory by then", Unit: report.Bytes, Hearth: own.peak, Peer: report.Of(subject, other.peak)})
		}
	}
	return nil
}

// observer sees a binary's updates take effect. Beside the mesh there is a probe cluster, whose one host it moves between two
// backends, and to which a listener sends every request.
type observer struct {
	*suite
	rig    *rig
	resend []push
	moves  [2]push      // to each backend
	seen   atomic.Int32 // the backend that got the latest request
}

func (s *suite) newObserver(ctx context.Context) (*observer, error) {
	o := &observer{suite: s}
	var backends [2]netip.AddrPort
	for i := range backends {
		b := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { o.seen.Store(int32(i)) }))
		s.atEnd(b.Close)
		backends[i] = netip.MustParseAddrPort(b.Listener.Addr().String())
	}
	m := sized(s.clusters, s.hosts)
	m.StockEnvoy = true
	probe := mesh.Mesh{Hosts: 1, Plaintext: true, StockEnvoy: true}
	responses := m.Responses()
	cluster := probe.Cluster(m.Clusters)
	cluster.TypedExtensionProtocolOptions = nil // the backends speak HTTP/1.1
	responses[0].Resources = append(responses[0].Resources, mesh.Pack(cluster))

	var err error
	o.rig, err = s.serveResponses(ctx, m, append(responses, mesh.Response(mesh.Pack(probe.Moved(m.Clusters, 0, backends[0])))))
	if err != nil {
		return nil, err
	}
	for _, response := range responses {
		p, err := o.rig.prepare(response)
		if err != nil {
			return nil, err
		}
		o.resend = append(o.resend, p)
	}
	for i, to := range backends {
		o.moves[i], err = o.rig.prepare(mesh.Response(mesh.Pack(probe.Moved(m.Clusters, 0, to))))
		if err != nil {
			return nil, err
		}
	}
	return o, nil
}

// observe takes a new process through the stages.
func (o *observer) observe(ctx context.Context, command string, samples *[stages]stage) error {
	address, err := peer.FreeAddress()
	if err != nil {
		return err
	}
	listener := front{routes: []string{routeTo("prefix: /", fmt.Sprintf("%q", mesh.Name(o.rig.mesh.Clusters)))}}.listener(address)
	began := time.Now()
	p, err := o.launch(ctx, func(ctx context.Context, admin string) (*peer.Process, error) {
		return peer.Start(ctx, command, o.rig.bootstrap(listener)+adminAt(admin), os.Stderr)
	})
	if err != nil {
		return err
	}
	defer p.Stop()
	transport := newTransport()
	defer transport.CloseIdleConnections()
	at := int32(0)
	arrive := func(ctx context.Context) error {
		return p.Await(ctx, func() error {
			err := get(ctx, transport, "http://"+address+"/")
			if err == nil && o.seen.Load() != at {
				return errors.New("requests still reach the old host")
			}
			return err
		})
	}
	move := func(ctx context.Context) error {
		at = 1 - at
		return errors.Join(o.rig.send(o.moves[at]), arrive(ctx))
	}

	changes, cpu := min(o.changes, peerChanges), 0.0
	for i, part := range [stages]struct {
		times int
		work  func(context.Context) error
	}{
		toReady:  {1, arrive},
		toEffect: {changes, move},
		// A resend has no effect to wait for, so a change follows it on the same stream.
		forResend: {1, func(ctx context.Context) error {
			return errors.Join(o.rig.send(o.resend[0]), o.rig.send(o.resend[1]), move(ctx))
		}},
	} {
		for range part.times {
			if err := o.settle(ctx, p, part.work); err != nil {
				return err
			}
		}
		wall, cpuNow := time.Since(began), processCPU(p.Pid())
		peak, err := peakMemory(p.Pid())
		if err != nil {
			return err
		}
		sample, n := &samples[i], float64(part.times)
		sample.cpu, sample.wall, sample.peak = append(sample.cpu, (cpuNow-cpu)/n), append(sample.wall, float64(wall)/n), append(sample.peak, peak)
		began, cpu = time.Now(), cpuNow
	}
	return nil
}

// settle does some work, and waits until the binary has accepted all that it was sent. One that takes too long is stopped, which
// ends its streams and so the wait.
func (o *observer) settle(ctx context.Context, p program, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	defer context.AfterFunc(ctx, p.Stop)()
	return errors.Join(work(ctx), o.rig.sync(), ctx.Err())
}
