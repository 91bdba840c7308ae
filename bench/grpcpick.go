package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	orcav3 "github.com/cncf/xds/go/xds/data/orca/v3"
	"google.golang.org/grpc/balancer"
	_ "google.golang.org/grpc/balancer/leastrequest" // the policies register themselves
	_ "google.golang.org/grpc/balancer/ringhash"
	_ "google.golang.org/grpc/balancer/roundrobin"
	_ "google.golang.org/grpc/balancer/weightedroundrobin"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/experimental/stats"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"

	"github.com/hearth/hearth/bench/internal/mesh"
)

// channel stands in for a grpc-go channel whose subchannels connect at once. They report only in settle, since a
// balancer must not be called from within its own calls.
type channel struct {
	balancer.ClientConn
	loads map[string]*orcav3.OrcaLoadReport // by address

	mu      sync.Mutex
	picker  balancer.Picker
	reports []func()
}

type subchannel struct {
	balancer.SubConn
	channel  *channel
	listener func(balancer.SubConnState)
	load     *orcav3.OrcaLoadReport
	connect  sync.Once
}

func (c *channel) NewSubConn(addresses []resolver.Address, o balancer.NewSubConnOptions) (balancer.SubConn, error) {
	return &subchannel{channel: c, listener: o.StateListener, load: c.loads[addresses[0].Addr]}, nil
}

func (c *channel) UpdateState(s balancer.State) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.picker = s.Picker
}

func (*channel) ResolveNow(resolver.ResolveNowOptions) {}

func (*channel) MetricsRecorder() stats.MetricsRecorder { return stats.UnimplementedMetricsRecorder{} }

func (c *channel) report(listener func(balancer.SubConnState), state connectivity.State) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reports = append(c.reports, func() { listener(balancer.SubConnState{ConnectivityState: state}) })
}

// settle delivers reports until there are none, and returns the latest picker.
func (c *channel) settle() balancer.Picker {
	for {
		c.mu.Lock()
		reports, picker := c.reports, c.picker
		c.reports = nil
		c.mu.Unlock()
		if len(reports) == 0 {
			return picker
		}
		for _, report := range reports {
			report()
		}
	}
}

func (s *subchannel) Connect() {
	s.connect.Do(func() {
		s.channel.report(s.listener, connectivity.Connecting)
		s.channel.report(s.listener, connectivity.Ready)
	})
}

func (s *subchannel) RegisterHealthListener(listener func(balancer.SubConnState)) {
	s.channel.report(listener, connectivity.Ready)
}

func (*subchannel) Shutdown() {}

// newGRPCPicker brings up one of grpc-go's balancers over the hosts of the mesh's first cluster.
func newGRPCPicker(ctx context.Context, p policy, m mesh.Mesh) (pick picker, stop func(), err error) {
	c := &channel{loads: map[string]*orcav3.OrcaLoadReport{}}
	var state balancer.ClientConnState
	for host := range m.Hosts {
		address := m.Address(0, host).String()
		state.ResolverState.Endpoints = append(state.ResolverState.Endpoints, resolver.Endpoint{Addresses: []resolver.Address{{Addr: address}}})
		c.loads[address] = &orcav3.OrcaLoadReport{RpsFractional: float64(mesh.Weight(host)), CpuUtilization: 1}
	}
	builder := balancer.Get(p.grpcName)
	if parser, ok := builder.(balancer.ConfigParser); ok {
		state.BalancerConfig, err = parser.ParseConfig([]byte(p.grpcConfig))
		if err != nil {
			return nil, nil, err
		}
	}
	requests := make([]balancer.PickInfo, batchSize)
	for i := range requests {
		requests[i].Ctx = metadata.AppendToOutgoingContext(ctx, hashHeader, hashKey(i))
	}
	b := builder.Build(c, balancer.BuildOptions{})
	err = b.UpdateClientConnState(state)
	// Ring hash connects a host only when a pick lands on it, and then on a goroutine of its own.
	for rounds := 0; err == nil; rounds++ {
		before := c.settle()
		failure := pickBatch(before, requests, p.weighted)
		time.Sleep(10 * time.Millisecond)
		if after := c.settle(); failure == nil && after == before {
			return func() error { return pickBatch(after, requests, p.weighted) }, b.Close, nil
		}
		if rounds > 1000 {
			err = fmt.Errorf("grpc-go's %s does not settle", p.grpcName)
		}
	}
	b.Close()
	return nil, nil, err
}

// pickBatch goes on after a failure, which it returns. Weighted round robin has no weights but those that Done is given.
func pickBatch(p balancer.Picker, requests []balancer.PickInfo, reportLoad bool) (failure error) {
	for _, request := range requests {
		result, err := p.Pick(request)
		if err != nil {
			failure = err
		}
		if result.Done == nil {
			continue
		}
		var info balancer.DoneInfo
		if reportLoad {
			info.ServerLoad = result.SubConn.(*subchannel).load
		}
		result.Done(info)
	}
	return failure
}
