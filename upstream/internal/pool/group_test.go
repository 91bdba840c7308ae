package pool

import (
	"context"
	"net"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth/hearth/internal/net/tlsconf"
)

// hosts returns pools of one group, and a process's descriptors for them.
func hosts(t *testing.T, version string, n int, group *Group, descriptors int64) []*Pool {
	pools := make([]*Pool, n)
	for i := range pools {
		p, m := inMemory(t, version, echo(nil))
		p.cfg.Group = group
		p.cfg.Dial = func(ctx context.Context, peer tlsconf.Peer) (net.Conn, error) {
			if group.sockets.Load() >= descriptors {
				return nil, syscall.EMFILE
			}
			return m.dial(ctx, peer)
		}
		pools[i] = p
	}
	return pools
}

func connections(pools []*Pool) (n []int64) {
	synctest.Wait()
	for _, p := range pools {
		n = append(n, p.cfg.Stats[CxActive].Load())
	}
	return n
}

func TestLongestIdleConnectionsGiveWayBeyondTheBudget(t *testing.T) {
	inBubbles(t, func(t *testing.T, version string) {
		pools := hosts(t, version, 6, &Group{budget: 3}, 100)
		hold(t.Context(), pools[0], 1)
		for _, p := range pools[1:] {
			time.Sleep(time.Second)
			get(t, p)
		}
		if got, want := connections(pools), []int64{1, 0, 0, 0, 1, 1}; !slices.Equal(got, want) {
			t.Errorf("the pools have %v connections, want %v", got, want)
		}
	})
}

func TestIdleConnectionsAreGivenUpWhenADialLacksADescriptor(t *testing.T) {
	inBubbles(t, func(t *testing.T, version string) {
		pools := hosts(t, version, 4, new(Group), 3)
		hold(t.Context(), pools[0], 1)
		synctest.Wait()
		for _, p := range pools[1:] {
			get(t, p)
		}
		if got, want := connections(pools), []int64{1, 0, 0, 1}; !slices.Equal(got, want) {
			t.Errorf("the pools have %v connections, want %v", got, want)
		}
		counts(t, pools[3], map[Stat]int64{CxTotal: 1, CxConnectFail: 0})
	})
}
