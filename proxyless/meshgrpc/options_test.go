package meshgrpc

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// If this fails after an upgrade of grpc-go, decide for each new field whether it is inert.
func TestEveryDialOptionOfGRPCHasBeenJudged(t *testing.T) {
	active := strings.Fields(`compressorV0 dc authority binaryLogger defaultServiceConfig defaultServiceConfigRawJSON resolvers
		PerRPCCredentials CredsBundle StatsHandlers MaxHeaderListSize`)
	all := field(reflect.ValueOf(new(grpc.ClientConn)).Elem(), "dopts")
	var got []string
	for _, options := range []reflect.Value{all, field(all, "copts")} {
		if options.Kind() != reflect.Struct {
			t.Fatal("grpc-go has moved its dial options, so every call takes the connection")
		}
		for f := range options.Fields() {
			got = append(got, f.Name)
		}
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(slices.Concat(inert, active))), slices.Sorted(slices.Values(got))); diff != "" {
		t.Errorf("-judged +grpc-go's:\n%s", diff)
	}
}

func TestOtherVersionsOfGRPCTakeTheConnection(t *testing.T) {
	type transport struct {
		UserAgent            string
		TransportCredentials credentials.TransportCredentials
		Novel                bool
	}
	type options struct {
		copts transport
		novel bool
	}
	type conn struct{ dopts options }
	usual := transport{TransportCredentials: insecure.NewCredentials()}
	for name, c := range map[string]struct {
		conn  any
		plain bool
	}{
		"new options that are not set": {conn{options{copts: usual}}, true},
		"a new dial option":            {conn{options{copts: usual, novel: true}}, false},
		"a new transport option":       {conn{options{copts: transport{"", usual.TransportCredentials, true}}}, false},
		"renamed":                      {struct{ opts options }{options{copts: usual}}, false},
		"behind a pointer":             {struct{ dopts *options }{&options{copts: usual}}, false},
		"flattened":                    {struct{ dopts transport }{usual}, false},
	} {
		if got := inspect(reflect.ValueOf(c.conn)); got.plain != c.plain || got.foreignCredentials {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	t.Setenv("GRPC_BINARY_LOG_FILTER", "*")
	if inspect(reflect.ValueOf(conn{options{copts: usual}})).plain {
		t.Error("calls would be missing from the binary log")
	}
}
