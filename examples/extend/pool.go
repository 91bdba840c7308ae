package extend

import (
	"bufio"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/hearth/hearth/upstream"
)

// Client sends Redis commands to a cluster, over connections that it pools itself. It is safe for concurrent use.
type Client struct {
	Cluster *upstream.Cluster

	mu   sync.Mutex
	idle []*connection
}

type connection struct {
	*upstream.Conn
	host    *upstream.Host
	replies *bufio.Reader
}

// Do sends an inline command whose reply is one line, such as "INCR visits".
func (c *Client) Do(ctx context.Context, command string) (string, error) {
	var hint upstream.Hint
	if err := c.Cluster.AwaitWarm(ctx, hint); err != nil {
		return "", err
	}
	pick, err := c.Cluster.Pick(hint)
	if err != nil {
		return "", err
	}
	request, err := pick.Admit(hint) // under max_requests; it counts as the host's load until Done
	if err != nil {
		return "", err
	}
	reply, err := c.send(ctx, pick.Host(), command+"\r\n")
	request.Done(upstream.Result{Err: err, Failed: strings.HasPrefix(reply, "-LOADING")}) // for outlier detection and the policy
	return strings.TrimSpace(reply), err
}

func (c *Client) send(ctx context.Context, host *upstream.Host, command string) (string, error) {
	conn := c.take(host)
	if conn == nil {
		opened, err := host.Connect(ctx, upstream.Hint{}) // with the cluster's TLS, under max_connections
		if err != nil {
			return "", err
		}
		conn = &connection{opened, host, bufio.NewReader(opened)}
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	reply, err := exchange(conn, conn.replies, command)
	if !stop() {
		return "", context.Cause(ctx) // a deadline counts against the host, and a cancellation does not
	}
	if err != nil {
		_ = conn.Close()
		return "", err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = append(c.idle, conn)
	return reply, nil
}

// take returns an idle connection to the host, or nil. It closes those whose host has left or failed, or now wants TLS.
func (c *Client) take(host *upstream.Host) (found *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = slices.DeleteFunc(c.idle, func(conn *connection) bool {
		switch {
		case !conn.Reusable():
			_ = conn.Close()
		case found == nil && conn.host == host:
			found = conn
		default:
			return false
		}
		return true
	})
	return found
}
