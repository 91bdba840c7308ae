package stream

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/identity"
)

// operator returns the part for one of Envoy's command operators, and whether it is implemented.
func operator(name, arg string) (part, bool) {
	if value := numberOperator(name); value != nil {
		return part{number: true, value: func(i *Info) string {
			if n := value(i); n >= 0 {
				return strconv.FormatInt(n, 10)
			}
			return ""
		}}, true
	}
	if p, ok := addressOperator(name); ok {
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
	case "RESPONSE_DURATION":
		return func(i *Info) int64 {
			if i.ResponseDuration == 0 {
				return -1
			}
			return i.ResponseDuration.Milliseconds()
		}
	case "GRPC_STATUS_NUMBER":
		return func(i *Info) int64 {
			code, err := strconv.ParseInt(i.Trailer.Get("Grpc-Status")+i.Response.Get("Grpc-Status"), 10, 32)
			if err != nil {
				return -1
			}
			return code
		}
	}
	return nil
}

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
	case "RESPONSE_FLAGS":
		return func(i *Info) string {
			var text string
			for _, f := range i.Flags {
				text += "," + string(f)
			}
			return strings.TrimPrefix(text, ",")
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
	case "UPSTREAM_TRANSPORT_FAILURE_REASON":
		return func(i *Info) string {
			if i.UpstreamError == nil {
				return ""
			}
			return strings.ReplaceAll(i.UpstreamError.Error(), " ", "_")
		}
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

func addressOperator(name string) (part, bool) {
	for prefix, of := range map[string]func(*Info) netip.AddrPort{
		"DOWNSTREAM_REMOTE_":        func(i *Info) netip.AddrPort { return i.Client },
		"DOWNSTREAM_DIRECT_REMOTE_": func(i *Info) netip.AddrPort { return i.Peer.DirectRemote },
		"DOWNSTREAM_LOCAL_":         func(i *Info) netip.AddrPort { return i.Peer.Local },
	} {
		var text func(netip.AddrPort) string
		switch name {
		case prefix + "ADDRESS":
			text = netip.AddrPort.String
		case prefix + "ADDRESS_WITHOUT_PORT":
			text = func(a netip.AddrPort) string { return a.Addr().String() }
		case prefix + "PORT":
			text = func(a netip.AddrPort) string { return strconv.Itoa(int(a.Port())) }
		default:
			continue
		}
		return part{number: name == prefix+"PORT", value: func(i *Info) string {
			if a := of(i); a.IsValid() {
				return text(a)
			}
			return ""
		}}, true
	}
	return part{}, false
}

func tlsOperator(name string) func(*Info) string {
	session := func(text func(*tls.ConnectionState) string) func(*Info) string {
		return func(i *Info) string {
			if i.Peer.TLS == nil {
				return ""
			}
			return text(i.Peer.TLS)
		}
	}
	peer := func(text func(*x509.Certificate) string) func(*Info) string {
		return session(func(s *tls.ConnectionState) string {
			if len(s.PeerCertificates) == 0 {
				return ""
			}
			return text(s.PeerCertificates[0])
		})
	}
	switch name {
	case "DOWNSTREAM_TLS_VERSION":
		return session(func(s *tls.ConnectionState) string { return strings.Replace(tls.VersionName(s.Version), " ", "v", 1) })
	case "DOWNSTREAM_TLS_CIPHER":
		return session(func(s *tls.ConnectionState) string { return tls.CipherSuiteName(s.CipherSuite) })
	case "DOWNSTREAM_PEER_SUBJECT":
		return peer(identity.Subject)
	case "DOWNSTREAM_PEER_ISSUER":
		return peer(identity.Issuer)
	case "DOWNSTREAM_PEER_FINGERPRINT_256":
		return peer(Fingerprint)
	case "DOWNSTREAM_PEER_DNS_SAN":
		return peer(func(c *x509.Certificate) string { return strings.Join(identity.DNSNames(c), ",") })
	case "DOWNSTREAM_PEER_URI_SAN":
		return peer(func(c *x509.Certificate) string { return strings.Join(identity.URIs(c), ",") })
	}
	return nil
}

// Fingerprint is a certificate's SHA-256 digest in hexadecimal.
func Fingerprint(c *x509.Certificate) string {
	sum := sha256.Sum256(c.Raw)
	return hex.EncodeToString(sum[:])
}

var (
	timeSpecifier = regexp.MustCompile(`%(?:[1-9]?f|E[1-9]S|Ez|.)`)
	timeLayouts   = map[string]string{
		"%Y": "2006", "%y": "06", "%m": "01", "%d": "02", "%e": "_2", "%j": "002", "%H": "15", "%I": "03", "%M": "04", "%S": "05",
		"%p": "PM", "%a": "Mon", "%A": "Monday", "%b": "Jan", "%B": "January", "%z": "-0700", "%Ez": "-07:00", "%Z": "MST",
		"%F": "2006-01-02", "%T": "15:04:05", "%%": "%",
	}
)

// startTime renders the start in UTC, by a strftime pattern with Envoy's additions for fractions of a second.
func startTime(pattern string) func(*Info) string {
	if pattern == "" {
		return func(i *Info) string { return i.Start.UTC().Format("2006-01-02T15:04:05.000Z") }
	}
	return func(i *Info) string {
		return timeSpecifier.ReplaceAllStringFunc(pattern, func(s string) string { return timeField(i.Start.UTC(), s) })
	}
}

func timeField(t time.Time, specifier string) string {
	if layout, ok := timeLayouts[specifier]; ok {
		return t.Format(layout)
	}
	nanos := fmt.Sprintf("%09d", t.Nanosecond())
	switch {
	case specifier == "%s":
		return strconv.FormatInt(t.Unix(), 10)
	case specifier == "%f":
		return nanos
	case len(specifier) == 3 && specifier[2] == 'f':
		return nanos[:specifier[1]-'0']
	case len(specifier) == 4 && specifier[3] == 'S':
		return t.Format("05.") + nanos[:specifier[2]-'0']
	}
	return specifier
}
