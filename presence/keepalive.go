package presence

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
)

// Keepalive says how a gRPC server notices a node that vanished without
// closing its connection: within Interval plus Timeout. The zero value is usable.
type Keepalive struct {
	// Interval is the silence after which the server pings. The default is 10
	// seconds, and gRPC raises anything below one second to that.
	Interval time.Duration
	// Timeout is how long the server waits for the answer to a ping, and how
	// long streams may outlive MaxConnectionAge. The default is 10 seconds.
	Timeout time.Duration
	// MaxConnectionAge makes every node reconnect this often, give or take a
	// tenth. It catches a dead node behind a proxy that answers pings for it.
	// The default is 30 minutes; a negative value means never.
	MaxConnectionAge time.Duration
}

// withDefaults returns k with every field set. MaxConnectionAge is zero for never.
func (k Keepalive) withDefaults() Keepalive {
	return Keepalive{
		Interval:         cmp.Or(max(k.Interval, 0), 10*time.Second),
		Timeout:          cmp.Or(max(k.Timeout, 0), 10*time.Second),
		MaxConnectionAge: max(cmp.Or(k.MaxConnectionAge, 30*time.Minute), 0),
	}
}

// ServerOptions returns the options for grpc.NewServer that apply k. They also
// let nodes send their own pings every five seconds, where a stock server
// drops a client that pings more often than every five minutes.
//
// They have no effect on grpc.Server.ServeHTTP: use ConfigureServer for that.
func ServerOptions(k Keepalive) []grpc.ServerOption {
	k = k.withDefaults()
	return []grpc.ServerOption{
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time:             k.Interval,
			Timeout:          k.Timeout,
			MaxConnectionAge: k.MaxConnectionAge,
			// An xDS stream never finishes by itself, so the grace must end.
			MaxConnectionAgeGrace: k.Timeout,
		}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	}
}

// ConfigureServer applies k to a server that passes gRPC calls to
// grpc.Server.ServeHTTP. Call it after setting s.Handler, and before serving.
//
// MaxConnectionAge ends each gRPC call, with the status Unavailable, and leaves
// its connection to the server's other requests.
func ConfigureServer(s *http.Server, k Keepalive) {
	k = k.withDefaults()
	config := *cmp.Or(s.HTTP2, &http.HTTP2Config{})
	config.SendPingTimeout, config.PingTimeout = k.Interval, k.Timeout
	s.HTTP2 = &config
	if k.MaxConnectionAge == 0 {
		return
	}
	next := s.Handler
	if next == nil {
		next = http.DefaultServeMux
	}
	s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 2 && strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
			k.serveUntilOld(next, w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

var errTooOld = errors.New("the stream reached its maximum age")

func (k Keepalive) serveUntilOld(next http.Handler, w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	tenth := k.MaxConnectionAge / 10
	age := min(k.MaxConnectionAge, math.MaxInt64/2) - tenth + rand.N(2*tenth+1)
	ended := make(chan struct{})
	timer := time.AfterFunc(age, func() {
		defer close(ended)
		// A write to a node that does not read would outlast the context.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(k.Timeout))
		cancel(errTooOld)
	})
	defer func() {
		if !timer.Stop() {
			<-ended // w must not be used once the handler has returned
		}
	}()
	next.ServeHTTP(w, r.WithContext(ctx))
	if errors.Is(context.Cause(ctx), errTooOld) {
		w.Header().Set("Grpc-Status", strconv.Itoa(int(codes.Unavailable)))
		w.Header().Set("Grpc-Message", errTooOld.Error())
	}
}
