package stream

import (
	"cmp"
	"os"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/codes"

	"github.com/hearth/hearth/config/match"
)

// operator returns the part for one of Envoy's command operators, and whether it is implemented.
func operator(name, arg string) (part, bool) {
	if name == "GRPC_STATUS" && arg == "NUMBER" {
		name = "GRPC_STATUS_NUMBER"
	}
	if value := numberOperator(name); value != nil {
		return part{number: true, value: func(i *Info) string {
			if n := value(i); n >= 0 {
				return strconv.FormatInt(n, 10)
			}
			return ""
		}}, true
	}
	if p, ok := addressOperator(name, arg); ok {
		return p, true
	}
	if p, ok := metadataOperator(name, arg); ok {
		return p, true
	}
	value := textOperator(name, arg)
	if value == nil {
		value = tlsOperator(name)
	}
	return part{value: value}, value != nil
}

// numberOperator's functions return a negative number for no value.
func numberOperator(name string) func(*Info) int64 {
	switch name {
	case "RESPONSE_CODE":
		return func(i *Info) int64 { return int64(i.Status) }
	case "BYTES_RECEIVED":
		return func(i *Info) int64 { return i.Received }
	case "BYTES_SENT":
		return func(i *Info) int64 { return i.Sent }
	case "DURATION":
		return func(i *Info) int64 { return i.Duration.Milliseconds() }
	case "UPSTREAM_REQUEST_ATTEMPT_COUNT":
		return func(i *Info) int64 { return int64(i.Attempts) }
	case "REQUEST_DURATION":
		return func(i *Info) int64 { return reached(i.RequestDuration) }
	case "RESPONSE_DURATION":
		return func(i *Info) int64 { return reached(i.ResponseDuration) }
	case "RESPONSE_TX_DURATION":
		return func(i *Info) int64 {
			if i.ResponseDuration == 0 || i.Duration == 0 {
				return -1
			}
			return max(i.Duration-i.ResponseDuration, 0).Milliseconds()
		}
	case "REQUEST_HEADERS_BYTES":
		return (*Info).RequestHeadSize
	case "RESPONSE_HEADERS_BYTES":
		return (*Info).ResponseHeadSize
	case "RESPONSE_TRAILERS_BYTES":
		return (*Info).TrailerSize
	case "GRPC_STATUS_NUMBER":
		return grpcStatus
	}
	return nil
}

// reached gives a moment in milliseconds, unless that has not come.
func reached(d time.Duration) int64 {
	if d == 0 {
		return -1
	}
	return d.Milliseconds()
}

// grpcStatus goes by the HTTP status only for a request that is gRPC.
func grpcStatus(i *Info) int64 {
	code, ok := i.GRPCStatus()
	if !ok || i.Trailer["Grpc-Status"] == nil && i.Response["Grpc-Status"] == nil && !i.Head().IsGRPC() {
		return -1
	}
	return int64(code)
}

func grpcStatusName(style string) func(*Info) string {
	if style != "" && style != "CAMEL_STRING" && style != "SNAKE_STRING" {
		return nil
	}
	return func(i *Info) string {
		switch n := grpcStatus(i); {
		case n < 0:
			return ""
		case n > int64(codes.Unauthenticated):
			return strconv.FormatInt(n, 10)
		case style == "SNAKE_STRING":
			return code.Code(n).String()
		default:
			return codes.Code(n).String()
		}
	}
}

// pathOperator reads "X:Y", where X says whether the query is kept, and Y whether the path is that before a rewrite.
func pathOperator(arg string) func(*Info) string {
	query, which, _ := strings.Cut(arg, ":")
	name := map[string]string{"WQ": "REQ", "NQ": "REQ_WITHOUT_QUERY"}[cmp.Or(query, "WQ")]
	header, ok := map[string]string{"ORIG": "x-envoy-original-path", "PATH": ":path", "ORIG_OR_PATH": "x-envoy-original-path?:path"}[cmp.Or(which, "ORIG_OR_PATH")]
	if !ok {
		return nil
	}
	return textOperator(name, header)
}

// reason makes an error one word without quotes, so that it fits any field of a line.
func reason(err error) string {
	if err == nil {
		return ""
	}
	return oneWord.Replace(err.Error())
}

var oneWord = strings.NewReplacer(" ", "_", `"`, "'")

func textOperator(name, arg string) func(*Info) string {
	switch name {
	case "REQ", "REQUEST_HEADER":
		return headerOperator(arg, func(i *Info) match.Head { return *i.Head() })
	case "RESP", "RESPONSE_HEADER":
		return headerOperator(arg, func(i *Info) match.Head { return match.Head{Header: i.Response} })
	case "TRAILER", "RESPONSE_TRAILER":
		return headerOperator(arg, func(i *Info) match.Head { return match.Head{Header: i.Trailer} })
	case "REQ_WITHOUT_QUERY":
		whole := textOperator("REQ", arg)
		return func(i *Info) string {
			path, _, _ := strings.Cut(whole(i), "?")
			return path
		}
	case "STREAM_ID":
		return textOperator("REQ", "x-request-id")
	case "START_TIME":
		return startTime(arg)
	case "PROTOCOL":
		return func(i *Info) string { return i.Protocol }
	case "UPSTREAM_PROTOCOL":
		return func(i *Info) string { return i.UpstreamProtocol }
	case "RESPONSE_CODE_DETAILS":
		return func(i *Info) string { return i.Details }
	case "CONNECTION_TERMINATION_DETAILS":
		return func(i *Info) string { return i.Termination }
	case "RESPONSE_FLAGS":
		return (*Info).FlagText
	case "RESPONSE_FLAGS_LONG":
		return func(i *Info) string { return i.joinFlags(Flag.long) }
	case "GRPC_STATUS":
		return grpcStatusName(arg)
	case "ACCESS_LOG_TYPE":
		return func(i *Info) string { return i.LogType().String() }
	case "TRACE_ID":
		return func(i *Info) string { return i.Trace.ID }
	case "PATH":
		return pathOperator(arg)
	case "QUERY_PARAM":
		return func(i *Info) string {
			value, _ := i.Head().Query(arg)
			return value
		}
	case "ROUTE_NAME":
		return func(i *Info) string {
			if i.Route == nil {
				return ""
			}
			return i.Route.Name
		}
	case "LOCAL_REPLY_BODY":
		return func(i *Info) string { return i.LocalReply }
	case "UPSTREAM_CLUSTER", "UPSTREAM_CLUSTER_RAW":
		return func(i *Info) string {
			if i.Cluster == nil {
				return ""
			}
			return i.Cluster.Name()
		}
	case "UPSTREAM_HOST", "UPSTREAM_REMOTE_ADDRESS":
		return func(i *Info) string {
			if i.Host == nil {
				return ""
			}
			return i.Host.Addr().String()
		}
	case "UPSTREAM_HOST_NAME":
		return func(i *Info) string {
			if i.Host == nil {
				return ""
			}
			return cmp.Or(i.Host.Hostname(), i.Host.Addr().String())
		}
	case "UPSTREAM_TRANSPORT_FAILURE_REASON":
		return func(i *Info) string { return reason(i.UpstreamError) }
	case "DOWNSTREAM_TRANSPORT_FAILURE_REASON":
		return func(i *Info) string { return reason(i.DownstreamError) }
	case "REQUESTED_SERVER_NAME":
		return func(i *Info) string { return i.Peer.ServerName }
	case "HOSTNAME":
		host, _ := os.Hostname() // without one, the operator has no value
		return func(*Info) string { return host }
	case "ENVIRONMENT":
		value := os.Getenv(arg)
		return func(*Info) string { return value }
	}
	return nil
}

// headerOperator reads the header X of "X?Y", or Y if X is absent.
func headerOperator(arg string, of func(*Info) match.Head) func(*Info) string {
	x, y, _ := strings.Cut(arg, "?")
	main, alternative := match.NewName(x), match.NewName(y)
	return func(i *Info) string {
		head := of(i)
		value, ok := head.Get(main)
		if !ok {
			value, _ = head.Get(alternative)
		}
		return value
	}
}
