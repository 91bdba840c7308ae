package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	xdsserver "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
)

// plane runs go-control-plane in a process of its own, and keeps the state that outlives it.
type plane struct {
	socket string

	mu      sync.Mutex
	state   state
	process *exec.Cmd // nil while it is down
	input   io.Writer
}

func (p *plane) start() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	process := exec.Command(self, "-control-plane", p.socket)
	process.Stderr = os.Stderr
	p.input, err = process.StdinPipe()
	if err != nil {
		return err
	}
	if err := process.Start(); err != nil {
		return err
	}
	p.process = process
	return json.NewEncoder(p.input).Encode(p.state)
}

// kill sends SIGKILL.
func (p *plane) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.process != nil {
		_, _ = p.process.Process.Kill(), p.process.Wait() // which reports the signal
		os.Remove(p.socket)
		p.process = nil
	}
}

// change edits the state, and publishes it if the process is up.
func (p *plane) change(edit func(*state)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	edit(&p.state)
	p.state.Version++
	if p.process != nil {
		_ = json.NewEncoder(p.input).Encode(p.state) // if it has died, the wait for the change fails
	}
}

// servePlane is the other process. It serves each state that it reads, until the input ends.
func servePlane(socket string, input io.Reader) error {
	ctx := context.Background()
	snapshots, server := cache.NewSnapshotCache(false, cache.IDHash{}, nil), grpc.NewServer()
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(server, xdsserver.NewServer(ctx, snapshots, nil))
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	go func() { _ = server.Serve(listener) }() // until the process ends
	for states := json.NewDecoder(input); ; {
		var s state
		if err := states.Decode(&s); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		resources, err := s.resources()
		if err != nil {
			return err
		}
		snapshot, err := cache.NewSnapshot(strconv.Itoa(s.Version), resources)
		if err != nil {
			return err
		}
		if err := snapshots.SetSnapshot(ctx, "soak", snapshot); err != nil {
			return err
		}
	}
}
