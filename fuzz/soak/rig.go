package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/hearth/hearth/internal/test/testcert"
)

const (
	// warmUp is a round of traffic and churn before the first measurement, so that all that is built once has been.
	warmUp = 5 * time.Second
	// patience bounds each wait and each request.
	patience = 45 * time.Second
)

// rig is one proxy with its control plane, backends and clients.
type rig struct {
	name, apiType string
	prefix        string // of its files
	ca            *testcert.Cert
	plane         plane
	proxy         proxy
	backends      []*backend // oldest first; one goroutine at a time changes them

	record
	before, after usage
}

func newRig(name, apiType, dir string) *rig {
	prefix := filepath.Join(dir, name)
	return &rig{
		name: name, apiType: apiType, prefix: prefix, ca: testcert.NewCA(),
		plane: plane{socket: prefix + "-xds"}, record: record{counts: map[string]int{}},
	}
}

func (r *rig) run(ctx context.Context, binary string, duration time.Duration) (err error) {
	defer func() {
		err = errors.Join(err, r.proxy.stop(), errors.Join(r.failures...))
		r.plane.kill()
		for _, b := range r.backends {
			b.server.Close()
		}
	}()
	r.plane.change(func(s *state) { s.CA, s.Clusters = r.ca.PEM, []int{0} })
	r.issueCertificates()
	for range 3 {
		if err := r.addBackend(); err != nil {
			return err
		}
	}
	if err := r.plane.start(); err != nil {
		return err
	}
	if err := r.proxy.start(ctx, binary, r.prefix, bootstrap(r.apiType, r.plane.socket, r.prefix+"-admin")); err != nil {
		return err
	}

	if err := r.round(ctx, warmUp); err != nil {
		return err
	}
	r.before, err = r.proxy.measure(ctx)
	if err != nil {
		return err
	}
	clear(r.counts)
	if err := r.round(ctx, duration); err != nil {
		return err
	}
	if err := await(ctx, "heap, goroutines and file descriptors to return", func() (err error) {
		r.after, err = r.proxy.measure(ctx)
		if err != nil {
			return err
		}
		return r.after.within(r.before)
	}); err != nil {
		return err
	}
	return r.proxy.checkNoRejections()
}

// round runs traffic and churn, and then brings the proxy to rest: with the same amount of configuration each time, no
// client, and backends that have had no request.
func (r *rig) round(ctx context.Context, duration time.Duration) error {
	clients, err := r.clients()
	if err != nil {
		return err
	}
	// A step of churn that has begun is finished, under traffic.
	timed, endChurn := context.WithTimeout(ctx, duration)
	defer endChurn()
	flowing, endTraffic := context.WithCancel(ctx)
	var traffic, churn sync.WaitGroup
	for _, c := range clients {
		traffic.Go(func() { c.run(flowing, &r.record) })
	}
	for _, kind := range r.churn() {
		churn.Go(func() {
			for pause(timed, kind.every) {
				if err := kind.step(ctx); err != nil {
					r.fail(fmt.Errorf("%s: %w", kind.name, err))
					return
				}
				r.count(kind.name)
			}
		})
	}
	churn.Wait()
	endTraffic()
	traffic.Wait()

	for range len(r.backends) {
		if err := r.replaceBackend(ctx); err != nil {
			return err
		}
	}
	return r.proxy.awaitStat(ctx, "listener_manager.total_listeners_draining", 0)
}

// await polls until check passes.
func await(ctx context.Context, what string, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := check()
		if err == nil {
			return nil
		}
		if !pause(ctx, 100*time.Millisecond) {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
	}
}
