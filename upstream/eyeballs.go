package upstream

import (
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// attemptDelay is how long an address has to itself before the next is tried beside it. It is Envoy's.
const attemptDelay = 300 * time.Millisecond

// eyeballs is happy_eyeballs_config: the order in which the addresses of one host are tried (RFC 8305). With the zero
// value the families alternate, starting with that of the first address.
type eyeballs struct {
	first clusterv3.UpstreamConnectionOptions_FirstAddressFamilyVersion
	count uint32 // of the first family, for each address of the other
}

func (e eyeballs) order(addresses []assignment.Address) []assignment.Address {
	v4 := addresses[0].AddrPort().Addr().Is4()
	if e.first != clusterv3.UpstreamConnectionOptions_DEFAULT {
		v4 = e.first == clusterv3.UpstreamConnectionOptions_V4
	}
	var preferred, others, ordered []assignment.Address
	for _, a := range addresses {
		if a.AddrPort().Addr().Is4() == v4 {
			preferred = append(preferred, a)
		} else {
			others = append(others, a)
		}
	}
	for run := range slices.Chunk(preferred, max(1, int(min(int64(e.count), int64(len(preferred)))))) {
		ordered = append(ordered, run...)
		if len(others) > 0 {
			ordered, others = append(ordered, others[0]), others[1:]
		}
	}
	return append(ordered, others...)
}

// race returns the first connection that succeeds. Each attempt starts when one has failed, or the latest has had
// attemptDelay. None is left running.
func race(ctx context.Context, addresses []assignment.Address, connect func(context.Context, assignment.Address) (net.Conn, error)) (net.Conn, error) {
	if len(addresses) == 1 {
		return connect(ctx, addresses[0])
	}
	type attempt struct {
		conn net.Conn
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	ended, running := make(chan attempt), 0
	defer func() {
		cancel()
		for range running {
			if late := <-ended; late.err == nil {
				_ = late.conn.Close()
			}
		}
	}()
	var failure error
	for {
		var due <-chan time.Time
		if len(addresses) > 0 && (ctx.Err() == nil || running == 0 && failure == nil) {
			go func(to assignment.Address) {
				conn, err := connect(ctx, to)
				ended <- attempt{conn, err}
			}(addresses[0])
			addresses, due = addresses[1:], time.After(attemptDelay)
			running++
		}
		if running == 0 {
			return nil, failure
		}
		select {
		case <-due:
		case a := <-ended:
			running--
			if a.err == nil {
				return a.conn, nil
			}
			failure = joinFailures(failure, a.err)
		}
	}
}

// joinFailures tells of both, but wraps one: the host is spared the blame only if no attempt got as far as the network.
func joinFailures(earlier, latest error) error {
	switch {
	case earlier == nil:
		return latest
	case pool.IsLocalFault(earlier):
		return fmt.Errorf("%s; %w", earlier.Error(), latest)
	}
	return fmt.Errorf("%w; %s", earlier, latest.Error())
}
