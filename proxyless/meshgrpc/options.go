package meshgrpc

import (
	"math"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// dialing is what a client's dial options come to.
type dialing struct {
	plain              bool // none has a say in a call once that has passed the interceptors
	foreignCredentials bool
	userAgent          string
}

// inert lists the fields of grpc-go's dial options that act before the last interceptor, or only on the connection in memory.
var inert = strings.Fields(`unaryInt streamInt chainUnaryInts chainStreamInts callOptions bs block returnLastError timeout
	channelzParent disableServiceConfig disableRetry disableHealthCheck minConnectTimeout idleTimeout defaultScheme
	maxCallAttempts enableLocalDNSResolution useProxy copts UserAgent Dialer FailOnNonTempDialError TransportCredentials
	KeepaliveParams InitialWindowSize InitialConnWindowSize WriteBufferSize ReadBufferSize SharedWriteBuffer ChannelzParent
	BufferPool StaticWindowSize`)

// inspect reads private fields, since grpc-go shows an interceptor neither stats handlers nor credentials, and to pass them over
// would be wrong. Whatever it does not recognise, as in a later grpc-go, makes the client not plain: slower, but right.
func inspect(conn reflect.Value) (d dialing) {
	all := field(conn, "dopts")
	transport := field(all, "copts")
	agent, creds := field(transport, "UserAgent"), field(transport, "TransportCredentials")
	if agent.Kind() != reflect.String || creds.Kind() != reflect.Interface {
		return d
	}
	own := []reflect.Type{reflect.TypeFor[neverPlaintext](), reflect.TypeOf(insecure.NewCredentials())}
	logged := os.Getenv("GRPC_BINARY_LOG_FILTER") != "" // the one such setting that is no dial option
	return dialing{
		plain: !logged && onlyInert(all) && onlyInert(transport), userAgent: agent.String(),
		foreignCredentials: creds.IsNil() || !slices.Contains(own, creds.Elem().Type()),
	}
}

func field(of reflect.Value, name string) reflect.Value {
	if of.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	return of.FieldByName(name)
}

func onlyInert(options reflect.Value) bool {
	for f, value := range options.Fields() {
		if !value.IsZero() && !slices.Contains(inert, f.Name) {
			return false
		}
	}
	return true
}

// limits bound the size of a call's messages.
type limits struct{ send, receive int }

// readOptions reports whether the options are all known to [client.invoke].
func readOptions(opts []grpc.CallOption) (_ limits, known bool) {
	l := limits{send: math.MaxInt32, receive: 4 << 20} // grpc-go's defaults
	for _, opt := range opts {
		switch opt := opt.(type) {
		case grpc.MaxSendMsgSizeCallOption:
			l.send = opt.MaxSendMsgSize
		case grpc.MaxRecvMsgSizeCallOption:
			l.receive = opt.MaxRecvMsgSize
		case grpc.StaticMethodCallOption, grpc.FailFastCallOption, grpc.HeaderCallOption, grpc.TrailerCallOption:
		default:
			return l, false
		}
	}
	return l, true
}

// fillOptions gives the options that ask for metadata what has come.
func fillOptions(opts []grpc.CallOption, resp *http.Response) (err error) {
	header, trailer := fields(resp.Header), fields(resp.Trailer)
	if trailersOnly(resp) {
		header, trailer = nil, header
	}
	for _, opt := range opts {
		switch opt := opt.(type) {
		case grpc.HeaderCallOption:
			*opt.HeaderAddr, err = header.metadata()
		case grpc.TrailerCallOption:
			*opt.TrailerAddr, err = trailer.metadata()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
