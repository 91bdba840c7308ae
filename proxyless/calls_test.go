package proxyless_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/proxyless"
	"github.com/hearth/hearth/proxyless/meshgrpc"
)

// actor does what the method's name says. Hanging gets a value for each call that has begun to hang.
func actor(t testing.TB) (mesh *proxyless.Mesh, addr string, hanging chan struct{}) {
	l, hanging := listen(t), make(chan struct{}, 16)
	service := grpc.NewServer(grpc.MaxRecvMsgSize(8<<20), grpc.UnknownServiceHandler(func(_ any, s grpc.ServerStream) error {
		ctx, m := s.Context(), new(wrapperspb.StringValue)
		if err := s.RecvMsg(m); err != nil {
			return err
		}
		md, _ := metadata.FromIncomingContext(ctx)
		s.SetTrailer(metadata.Pairs("own", "trailer", "own-bin", "\x00\xff"))
		switch method, _ := grpc.Method(ctx); strings.TrimPrefix(method, "/test/") {
		case "Metadata":
			deadline, limited := ctx.Deadline()
			m.Value = fmt.Sprintf("%q %q %q %q %v", md["own"], md["own-bin"], md["user-agent"], md["authorization"], limited && time.Until(deadline).Round(time.Hour) == 2*time.Hour)
			_ = s.SetHeader(metadata.Pairs("own", "a", "own", "b", "own-bin", "\x01"))
		case "Fail":
			failure, _ := status.New(codes.Aborted, "100% ünusual").WithDetails(m)
			return failure.Err()
		case "FailLate":
			_ = s.SendMsg(m)
			return status.Error(codes.DataLoss, "late")
		case "Nothing":
			return nil
		case "Twice":
			_ = s.SendMsg(m)
		case "Compress":
			_ = grpc.SetSendCompressor(ctx, gzip.Name)
		case "HangLate":
			_ = s.SendHeader(nil)
			fallthrough
		case "Hang":
			hanging <- struct{}{}
			<-ctx.Done()
			return status.FromContextError(ctx.Err()).Err()
		}
		return s.SendMsg(m)
	}))
	go func() { _ = service.Serve(l) }()
	t.Cleanup(service.Stop)
	addr = l.Addr().String()
	return newMesh(t, static(cluster("api", useHTTP2, addr), api("api", to("/", "cluster: api"))), proxyless.Options{}), addr, hanging
}

func plainClient(t testing.TB, target string, opts ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient(target, append([]grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()}, opts...)...)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// outcome describes all that a caller sees. Of a failure in the client, it leaves out the wording.
func outcome(ctx context.Context, conn *grpc.ClientConn, method, text string, opts ...grpc.CallOption) string {
	var header, trailer metadata.MD
	var reply wrapperspb.StringValue
	s := status.Convert(conn.Invoke(ctx, "/test/"+method, wrapperspb.String(text), &reply, append(opts, grpc.Header(&header), grpc.Trailer(&trailer))...))
	if s.Code() != codes.OK && s.Code() != codes.Aborted && s.Code() != codes.DataLoss {
		return s.Code().String()
	}
	return fmt.Sprintf("%v %q %v %d %.200q %q %q %q %q", s.Code(), s.Message(), s.Details(), len(reply.GetValue()), reply.GetValue(),
		header["own"], header["own-bin"], trailer["own"], trailer["own-bin"])
}

func TestUnaryCallsAreAsWithGRPCAlone(t *testing.T) {
	mesh, addr, _ := actor(t)
	tag := func(value string) grpc.UnaryClientInterceptor {
		return func(ctx context.Context, method string, args, reply any, conn *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			return next(metadata.AppendToOutgoingContext(ctx, "Own", value), method, args, reply, conn, opts...)
		}
	}
	opts := []grpc.DialOption{grpc.WithChainUnaryInterceptor(tag("second")), grpc.WithUnaryInterceptor(tag("first")), grpc.WithUserAgent("mine")}
	direct, short := plainClient(t, "passthrough:///"+addr, opts...), dial(t, mesh, "xds:///api", opts...)
	long := plainClient(t, "passthrough:///api", append(opts, meshgrpc.DialOption(mesh))...)
	big := strings.Repeat("x", 5<<20)
	type call struct {
		method, text string
		timeout      time.Duration
		md           []string
		opts         []grpc.CallOption
		want         string // the start of the outcome
	}
	try := func(calls ...call) {
		for _, c := range calls {
			run := func(conn *grpc.ClientConn) string {
				ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(t.Context(), c.md...), c.timeout)
				defer cancel()
				return outcome(ctx, conn, c.method, c.text, c.opts...)
			}
			if c.timeout == 0 {
				c.timeout = 2 * time.Hour
			}
			want := run(direct)
			if !strings.HasPrefix(want, c.want) {
				t.Errorf("%s with grpc-go alone: got %s, want %s", c.method, want, c.want)
			}
			equal(t, c.method+" with NewClient", run(short), want)
			equal(t, c.method+" with DialOption", run(long), want)
		}
	}
	try(
		call{method: "Echo", want: "OK"},
		call{method: "Metadata", md: []string{"own-bin", "\x00\xfe", "own", "zeroth", "user-agent", "not this"}, want: "OK"},
		call{method: "Fail", text: "detail", want: "Aborted"},
		call{method: "FailLate", text: "a", want: "DataLoss"},
		call{method: "Nothing", want: "Internal"},
		call{method: "Twice", want: "Internal"},
		call{method: "Compress", text: big[:1000], want: "OK"},
		call{method: "Compress", text: big[:1000], opts: []grpc.CallOption{grpc.MaxCallRecvMsgSize(500)}, want: "ResourceExhausted"},
		call{method: "Echo", text: big, want: "ResourceExhausted"},
		call{method: "Echo", text: big, opts: []grpc.CallOption{grpc.MaxCallRecvMsgSize(6 << 20), grpc.WaitForReady(true)}, want: "OK"},
		call{method: "Hang", timeout: 30 * time.Millisecond, want: "DeadlineExceeded"},
		call{method: "HangLate", timeout: 30 * time.Millisecond, want: "DeadlineExceeded"},
	)
	equal(t, "the connection in memory, after plain calls", short.GetState(), connectivity.Idle)
	try(
		call{method: "Echo", text: "a", opts: []grpc.CallOption{grpc.UseCompressor(gzip.Name)}, want: "OK"},
		call{method: "Echo", text: "four", opts: []grpc.CallOption{grpc.MaxCallSendMsgSize(3)}, want: "ResourceExhausted"},
		call{method: "Echo", md: []string{"own", "a\nb"}, want: "Internal"},
		call{method: "Echo", md: []string{"o wn", "a"}, want: "Internal"},
		call{method: "Echo", timeout: -1, want: "DeadlineExceeded"},
		call{method: "Metadata", opts: []grpc.CallOption{grpc.PerRPCCredentials(token{})}, want: "OK"},
	)
}

func TestCallsEndWithTheirContextOrClient(t *testing.T) {
	mesh, _, hanging := actor(t)
	conn := dial(t, mesh, "api")
	for _, method := range []string{"Hang", "HangLate"} {
		ctx, cancel := context.WithCancel(t.Context())
		go func() { <-hanging; cancel() }()
		equal(t, method, outcome(ctx, conn, method, ""), "Canceled")
	}
	go func() { <-hanging; conn.Close() }()
	equal(t, "during Close", outcome(t.Context(), conn, "Hang", ""), "Canceled")
	equal(t, "after Close", outcome(t.Context(), conn, "Echo", ""), "Canceled")
	eventually(t, "0", stat(mesh, "cluster.api.upstream_rq_active"))
	for range 3 {
		conn = dial(t, mesh, "api")
		equal(t, "after another client's Close", ask(t.Context(), conn, "/test/Echo"), "")
		conn.Close()
	}
}

type token struct{ secure bool }

func (token) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "secret"}, nil
}
func (t token) RequireTransportSecurity() bool { return t.secure }

type endCounter struct{ atomic.Int32 }

func (*endCounter) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (*endCounter) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (*endCounter) HandleConn(context.Context, stats.ConnStats)                       {}
func (c *endCounter) HandleRPC(_ context.Context, s stats.RPCStats) {
	if _, end := s.(*stats.End); end {
		c.Add(1)
	}
}

func TestNoDialOptionIsPassedOver(t *testing.T) {
	mesh, _, _ := actor(t)
	ends := new(endCounter)
	outcome(t.Context(), dial(t, mesh, "api", grpc.WithStatsHandler(ends)), "Echo", "")
	equal(t, "calls that a stats handler saw", ends.Load(), 1)
	got := outcome(t.Context(), dial(t, mesh, "api", grpc.WithPerRPCCredentials(token{})), "Metadata", "")
	equal(t, "credentials in "+got, strings.Contains(got, "secret"), true)
	limited := grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "timeout": "0.02s"}]}`)
	equal(t, "a service config", outcome(t.Context(), dial(t, mesh, "api", limited), "Hang", ""), "DeadlineExceeded")

	for _, opts := range [][]grpc.DialOption{nil, {grpc.WithPerRPCCredentials(token{secure: true})}} {
		contains(t, dial(t, mesh, "https://api", opts...).Invoke(t.Context(), "/test/Echo", wrapperspb.String(""), wrapperspb.String("")), "Unavailable", "TLS")
	}
	_, err := meshgrpc.NewClient(mesh, "api", grpc.WithTransportCredentials(credentials.NewTLS(nil)))
	contains(t, err, "no transport credentials")
	_, err = meshgrpc.NewClient(mesh, "dns:///api")
	contains(t, err, `"dns:///api"`)
}

type canned struct {
	kind, code string
	body       []byte
}

func (c canned) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {c.kind}, "Grpc-Encoding": {"gzip"}},
		Body: io.NopCloser(bytes.NewReader(c.body)), Trailer: http.Header{"Grpc-Status": {c.code}},
	}, nil
}

// A call succeeds only with one whole message and status 0.
func FuzzUnaryResponse(f *testing.F) {
	for _, body := range []string{"", "\x00\x00", "\x00\x00\x00\x00\x00", "\x00\x00\x00\x00\x02\x0a", "\x01\x00\x00\x00\x01x", "\x00\xff\xff\xff\xff", "\x00\x00\x00\x00\x00\x00"} {
		f.Add("application/grpc", "0", []byte(body))
	}
	f.Add("text/html", "0", make([]byte, 5))
	f.Add("application/grpc", "", make([]byte, 5))
	f.Fuzz(func(t *testing.T, kind, code string, body []byte) {
		err := dial(t, canned{kind, code, body}, "api").Invoke(t.Context(), "/test/Echo", wrapperspb.String(""), new(wrapperspb.StringValue))
		if _, ok := status.FromError(err); !ok {
			t.Errorf("%v has no status", err)
		}
		whole := len(body) >= 5 && len(body)-5 == int(body[1])<<24|int(body[2])<<16|int(body[3])<<8|int(body[4])
		if err == nil && (!whole || !strings.HasPrefix(kind, "application/grpc") || !strings.HasSuffix(code, "0")) {
			t.Error("the call has succeeded")
		}
	})
}

func TestNoCallSeesWhatAnotherHasLeft(t *testing.T) {
	mesh, _, _ := actor(t)
	conn := dial(t, mesh, "api")
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			for i := range 60 {
				own := fmt.Sprint(caller, "-", i)
				ctx, cancel := context.WithCancel(metadata.AppendToOutgoingContext(t.Context(), "own", own))
				if i%5 == 0 {
					go cancel() // at any point of the call
				}
				var reply wrapperspb.StringValue
				var header, trailer metadata.MD
				err := conn.Invoke(ctx, "/test/Metadata", wrapperspb.String(strings.Repeat("x", i%3*20_000)), &reply, grpc.Header(&header), grpc.Trailer(&trailer))
				cancel()
				if i%5 == 0 && status.Code(err) == codes.Canceled {
					continue
				}
				seen, _, _ := strings.Cut(reply.GetValue(), " ")
				equal(t, own, fmt.Sprintf("%v %s %v %v %v", err, seen, header["own"], header["server"], trailer["own"]), `<nil> ["`+own+`"] [a b] [envoy] [trailer]`)
			}
		})
	}
	callers.Wait()
}
