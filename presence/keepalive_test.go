package presence_test

import (
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/presence"
)

// silentConn stops reading once told to, as a machine that lost power does.
type silentConn struct {
	net.Conn
	silent *atomic.Bool
	closed chan struct{}
	once   sync.Once
}

func (c *silentConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.silent.Load() {
		<-c.closed
		return 0, net.ErrClosed
	}
	return n, err
}

func (c *silentConn) Close() error {
	c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// behindHTTP is inMemory through net/http.
func (cp *controlPlane) behindHTTP(t *testing.T, k presence.Keepalive, wrap func(net.Conn) net.Conn) *grpc.ClientConn {
	server := &http.Server{Handler: cp, Protocols: &http.Protocols{}}
	server.Protocols.SetUnencryptedHTTP2(true)
	presence.ConfigureServer(server, k)
	l := bufconn.Listen(1 << 16)
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { must(t, server.Close()) })
	return dialMemory(t, l, wrap)
}

func TestKeepalive(t *testing.T) {
	for name, test := range map[string]struct {
		keepalive presence.Keepalive
		vanish    bool
		after     time.Duration
		want      presence.Status
	}{
		"a silent node is noticed":      {vanish: true, after: 20 * time.Second, want: offline},
		"the times can be set":          {keepalive: presence.Keepalive{Interval: 4 * time.Second, Timeout: time.Second}, vanish: true, after: 5 * time.Second, want: offline},
		"an idle node stays":            {after: 26 * time.Minute, want: online},
		"an old connection is ended":    {after: 34 * time.Minute, want: offline},
		"the maximum age can be lifted": {keepalive: presence.Keepalive{MaxConnectionAge: -1}, after: time.Hour, want: online},
	} {
		for _, through := range []string{"Serve", "ServeHTTP"} {
			t.Run(through+"/"+name, func(t *testing.T) {
				bubble.Test(t, func(t *testing.T) {
					tracker := track(t, openBolt(t), presence.Options{})
					var silent atomic.Bool
					wrap := func(c net.Conn) net.Conn { return &silentConn{Conn: c, silent: &silent, closed: make(chan struct{})} }
					cp := newControlPlane(tracker.Callbacks(nil), presence.ServerOptions(test.keepalive)...)
					var cc *grpc.ClientConn
					if through == "Serve" {
						cc = cp.inMemory(t, wrap)
					} else {
						cc = cp.behindHTTP(t, test.keepalive, wrap)
					}
					stream, _, err := subscribe(t.Context(), cc, newNode("dp", "", ""))
					must(t, err)
					wantStatuses(t, tracker, statuses{"dp": online})
					silent.Store(test.vanish)
					time.Sleep(test.after - 3*time.Second) // settling takes the rest
					wantStatuses(t, tracker, statuses{"dp": test.want})
					if test.want == offline && !test.vanish {
						if _, err := stream.Recv(); status.Code(err) != codes.Unavailable {
							t.Errorf("the node was told %v", err)
						}
					}
				})
			})
		}
	}
}
