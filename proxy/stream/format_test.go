package stream

import (
	"crypto/tls"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/internal/net/httpio"
)

func sample() *Info {
	peer := &Peer{ServerName: "line\nbreak"}
	peer.Remote, peer.Local = netip.MustParseAddrPort("[::1]:1234"), netip.MustParseAddrPort("127.0.0.1:80")
	return &Info{
		Peer: peer, Client: peer.Remote, Start: time.Date(2024, 2, 3, 4, 5, 6, 789e6, time.UTC), Status: 503,
		Flags:   []Flag{ConnectFailure, RetriesExceeded},
		Request: &http.Request{Method: "GET", Host: "site.test", URL: &url.URL{Path: "/a", RawQuery: "b"}, Header: http.Header{"X-Many": {"1", "2"}}},
		Trailer: http.Header{"Grpc-Status": {"14"}},
	}
}

func TestFormat(t *testing.T) {
	for format, want := range map[string]string{
		"100%% %RESPONSE_CODE%%%":                            "100% 503%",
		"%CEL(request.path.contains('a')):9% %REQ(:method)%": "- GET",
		"%DOWNSTREAM_LOCAL_ADDRESS_WITHOUT_PORT(16)% %DOWNSTREAM_LOCAL_ADDRESS_WITHOUT_PORT(64)% %DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT(64)%": "127.0.0.0/16 127.0.0.1/32 ::/64",
		"%GRPC_STATUS% %GRPC_STATUS(SNAKE_STRING)% %GRPC_STATUS(NUMBER)% %RESPONSE_FLAGS_LONG%":                                                "Unavailable UNAVAILABLE 14 UpstreamConnectionFailure,UpstreamRetryLimitExceeded",
		"%PATH% %PATH(NQ:PATH)% %PATH(WQ:ORIG)% %ACCESS_LOG_TYPE% %TRACE_ID% %UPSTREAM_LOCAL_ADDRESS% %UPSTREAM_PEER_URI_SAN%":                 "/a?b /a - DownstreamEnd - - -",
		"%START_TIME%": "2024-02-03T04:05:06.789Z",
		"%START_TIME(%Y/%m/%d 1 %T.%3f %z %s %E2S)%":                               "2024/02/03 1 04:05:06.789 +0000 1706933106 06.78",
		"%REQ(X-MANY)% %REQ(none?:PATH):2% %REQ(host)% %RESP(none)%":               "1,2 /a site.test -",
		"%REQ_WITHOUT_QUERY(:path)% %RESPONSE_FLAGS% %GRPC_STATUS_NUMBER%":         "/a UF,URX 14",
		"%DOWNSTREAM_REMOTE_ADDRESS% %DOWNSTREAM_LOCAL_PORT% %UPSTREAM_HOST%":      "[::1]:1234 80 -",
		"%REQUESTED_SERVER_NAME% %DOWNSTREAM_PEER_URI_SAN% %NOT_IMPLEMENTED(a:b)%": "line break - -",
	} {
		f, err := parseFormat(format, operator)
		if got := string(f.Append(nil, sample(), "-")); err != nil || got != want {
			t.Errorf("%s gives %q, %v; want %q", format, got, err, want)
		}
	}
	for _, format := range []string{"%", "50% off", "%REQ(a%", "%lower%", "%REQ(a):x%", "%REQ(a):99999999999999999999%"} {
		if _, err := parseFormat(format, operator); err == nil {
			t.Errorf("%s was accepted", format)
		}
	}
}

func TestTLSHasEnvoysNames(t *testing.T) {
	f, _ := parseFormat("%DOWNSTREAM_TLS_VERSION% %DOWNSTREAM_TLS_CIPHER%", operator)
	for want, state := range map[string]*tls.ConnectionState{
		"TLSv1.2 ECDHE-RSA-AES128-GCM-SHA256": {Version: tls.VersionTLS12, CipherSuite: tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256},
		"TLSv1.3 TLS_AES_128_GCM_SHA256":      {Version: tls.VersionTLS13, CipherSuite: tls.TLS_AES_128_GCM_SHA256},
	} {
		if got := f.String(&Info{Peer: &Peer{TLS: state}}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestNotesOfCodecsHaveNoSize(t *testing.T) {
	info := &Info{Response: http.Header{"Ab": {"c"}, httpio.ReasonKey: {"Fine"}}}
	if got, want := info.ResponseHeadSize(), int64(len(":status200Abc")); got != want {
		t.Errorf("got %d, want %d", got, want)
	}
}

func TestMetadataOperators(t *testing.T) {
	info := sample()
	info.SetMetadata("ns", "hits", structpb.NewNumberValue(12000000))
	info.SetMetadata("ns", "user", structpb.NewStructValue(&structpb.Struct{Fields: map[string]*structpb.Value{"name": structpb.NewStringValue("ann")}}))
	info.SetFilterState("key", Text("a b"))
	for format, want := range map[string]string{
		"%DYNAMIC_METADATA(ns:hits)% %DYNAMIC_METADATA(ns:user:name):2%":                   "12000000 an",
		"%METADATA(DYNAMIC:ns:user:name)% %METADATA(ROUTE:ns:a)% %CLUSTER_METADATA(ns:a)%": "ann - -",
		"%DYNAMIC_METADATA(ns)%": `{"hits":12000000,"user":{"name":"ann"}}`,
		"%DYNAMIC_METADATA(no)% %DYNAMIC_METADATA(ns:hits:x)% %UPSTREAM_METADATA(ns:a)%": "- - -",
		"%FILTER_STATE(key:PLAIN)% %FILTER_STATE(key)% %FILTER_STATE(no)%":               `a b "a b" -`,
	} {
		f, err := parseFormat(format, operator)
		if got := string(f.Append(nil, info, "-")); err != nil || got != want || len(f.unknown) > 0 {
			t.Errorf("%s gives %q, %v; want %q", format, got, err, want)
		}
	}
}

func FuzzFormat(f *testing.F) {
	for _, seed := range []string{"a%%b", "%REQ(a?b):3%", "%START_TIME(%9f%E9S%éf%)%", "%REQUESTED_SERVER_NAME%\n", "%"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		escaped, err := parseFormat(strings.ReplaceAll(text, "%", "%%"), operator)
		if got := escaped.String(sample()); err != nil || got != text {
			t.Fatalf("%q, escaped, gives %q, %v", text, got, err)
		}
		if format, err := parseFormat(text, operator); err == nil {
			if got := format.String(sample()); strings.Count(got, "\n") > strings.Count(text, "\n") {
				t.Fatalf("%q gives more lines: %q", text, got)
			}
		}
	})
}
