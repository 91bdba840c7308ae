package xdswire

import (
	"bytes"
	"cmp"
	"errors"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
)

func fromWrapper(w *discoveryv3.Resource) Resource {
	return Resource{
		Name: []byte(cmp.Or(w.GetName(), w.GetResourceName().GetName())), Version: []byte(w.GetVersion()), Aliases: w.GetAliases(),
		TypeURL: []byte(w.GetResource().GetTypeUrl()), Body: w.GetResource().GetValue(), HasBody: w.GetResource() != nil,
		TTL: w.GetTtl(), DoNotCache: w.GetCacheControl().GetDoNotCache(),
	}
}

func fromErrors(sent []*discoveryv3.ResourceError) (errs []ResourceError) {
	for _, e := range sent {
		errs = append(errs, ResourceError{e.GetResourceName().GetName(), e.GetErrorDetail().GetMessage(), uint32(e.GetErrorDetail().GetCode())})
	}
	return errs
}

// standard reads a response with the protobuf library. It gives nil if that fails.
func standard(wire []byte, delta bool) *Response {
	if delta {
		var m discoveryv3.DeltaDiscoveryResponse
		if proto.Unmarshal(wire, &m) != nil {
			return nil
		}
		r := &Response{TypeURL: m.GetTypeUrl(), Version: m.GetSystemVersionInfo(), Nonce: m.GetNonce(), ControlPlane: m.GetControlPlane().GetIdentifier(), Removed: m.GetRemovedResources()}
		r.Errors = fromErrors(m.GetResourceErrors())
		for _, w := range m.GetResources() {
			r.Resources = append(r.Resources, fromWrapper(w))
		}
		for _, name := range m.GetRemovedResourceNames() {
			r.Removed = append(r.Removed, name.GetName())
		}
		return r
	}
	var m discoveryv3.DiscoveryResponse
	if proto.Unmarshal(wire, &m) != nil {
		return nil
	}
	r := &Response{TypeURL: m.GetTypeUrl(), Version: m.GetVersionInfo(), Nonce: m.GetNonce(), ControlPlane: m.GetControlPlane().GetIdentifier()}
	r.Errors = fromErrors(m.GetResourceErrors())
	for _, entry := range m.GetResources() {
		w := &discoveryv3.Resource{Resource: entry}
		if entry.GetTypeUrl() == WrapperURL && entry.UnmarshalTo(w) != nil {
			return nil
		}
		r.Resources = append(r.Resources, fromWrapper(w))
	}
	return r
}

// FuzzParse checks that whatever the protobuf library reads, ParseChunks reads alike.
func FuzzParse(f *testing.F) {
	body := &anypb.Any{TypeUrl: "t/x", Value: []byte("\n\x01a")}
	full := &discoveryv3.Resource{
		Name: "a", Version: "1", Aliases: []string{"b"}, Resource: body, Ttl: durationpb.New(1500 * time.Millisecond),
		CacheControl: &discoveryv3.Resource_CacheControl{DoNotCache: true},
	}
	located, plane := &discoveryv3.ResourceName{Name: "c"}, &corev3.ControlPlane{Identifier: "cp"}
	errs := []*discoveryv3.ResourceError{{ResourceName: located, ErrorDetail: status.New(codes.NotFound, "gone").Proto()}}
	wrapped, _ := anypb.New(full)
	sotw, _ := proto.Marshal(&discoveryv3.DiscoveryResponse{VersionInfo: "v", TypeUrl: "t/x", Nonce: "n", ControlPlane: plane, Resources: []*anypb.Any{body, wrapped}, ResourceErrors: errs})
	delta, _ := proto.Marshal(&discoveryv3.DeltaDiscoveryResponse{
		SystemVersionInfo: "v", TypeUrl: "t/x", Nonce: "n", ControlPlane: plane, Resources: []*discoveryv3.Resource{full, {ResourceName: located}},
		RemovedResources: []string{"d"}, RemovedResourceNames: []*discoveryv3.ResourceName{located}, ResourceErrors: errs,
	})
	f.Add(sotw, false)
	f.Add(delta, true)
	f.Fuzz(func(t *testing.T, wire []byte, delta bool) {
		got, err := ParseChunks([][]byte{wire}, delta)
		for _, size := range []int{1, 3, 1 + len(wire)/2, 1 + len(wire)/5} {
			chunks := append([][]byte{nil}, slices.Collect(slices.Chunk(wire, size))...)
			chunked, chunkedErr := ParseChunks(chunks, delta)
			for i := 0; chunkedErr == nil && i < len(chunked.Resources); i++ {
				chunked.Resources[i].Copied = false
			}
			if (err == nil) != (chunkedErr == nil) || !reflect.DeepEqual(got, chunked) {
				t.Fatalf("in chunks of %d: got %v, %v; whole: %v, %v", size, chunked, chunkedErr, got, err)
			}
		}
		want := standard(wire, delta)
		if want == nil {
			return
		}
		sameTTL := gocmp.Comparer(func(a, b *durationpb.Duration) bool {
			return (a == nil) == (b == nil) && a.AsDuration() == b.AsDuration()
		})
		anyOrder := cmpopts.SortSlices(func(a, b string) bool { return a < b })
		if diff := gocmp.Diff(want, got, cmpopts.EquateEmpty(), sameTTL, anyOrder); err != nil || diff != "" {
			t.Fatalf("error %v; difference (-standard +got):\n%s", err, diff)
		}
	})
}

func TestOnlyCopiesMayBeKept(t *testing.T) {
	large, small := &anypb.Any{TypeUrl: "t/x", Value: bytes.Repeat([]byte{1}, 1000)}, &anypb.Any{TypeUrl: "t/x", Value: []byte{1}}
	wire, _ := proto.Marshal(&discoveryv3.DiscoveryResponse{Resources: []*anypb.Any{large, large, small}})
	r, err := ParseChunks([][]byte{wire[:1500], wire[1500 : len(wire)-2], wire[len(wire)-2:]}, false)
	if err != nil {
		t.Fatal(err)
	}
	clear(wire)
	if got := r.Resources; got[0].Copied || !got[1].Copied || got[2].Copied || !bytes.Equal(got[1].Body, large.GetValue()) {
		t.Errorf("want only the large resource that crosses a chunk's end as a copy, got %+v", got)
	}
}

func TestResponsesOfManyBatches(t *testing.T) {
	for name, sizes := range map[string][2]int{"large": {3000, 3000}, "small": {10, 10}, "shrinking": {3000, 10}, "growing": {10, 3000}} {
		sent := &discoveryv3.DiscoveryResponse{VersionInfo: "v", TypeUrl: "t/x", Nonce: "n"}
		for _, size := range sizes {
			for i := range 3 * batchSize / size {
				sent.Resources = append(sent.Resources, &anypb.Any{TypeUrl: "t/x", Value: bytes.Repeat([]byte{byte(i)}, size)})
			}
		}
		wire, _ := proto.Marshal(sent)
		got, err := ParseChunks(slices.Collect(slices.Chunk(wire, 16<<10)), false)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		same := slices.EqualFunc(got.Resources, sent.GetResources(), func(r Resource, a *anypb.Any) bool { return bytes.Equal(r.Body, a.GetValue()) })
		if !same || got.Version != "v" || got.Nonce != "n" {
			t.Errorf("%s: got version %q, nonce %q and %d resources of %d; the same ones: %v", name, got.Version, got.Nonce, len(got.Resources), len(sent.GetResources()), same)
		}
	}
}

func TestTooManyResourcesAreRefusedBeforeTheyTakeMemory(t *testing.T) {
	chunks := slices.Collect(slices.Chunk(bytes.Repeat([]byte("\x12\x00"), MaxResources+1), 16<<10))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := ParseChunks(chunks, false)
	runtime.ReadMemStats(&after)
	if spent := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, ErrTooMany) || spent > 1<<20 {
		t.Errorf("got %v after allocating %d bytes, want ErrTooMany within 1 MiB", err, spent)
	}
}

func TestRefusals(t *testing.T) {
	for name, c := range map[string]struct {
		wire []byte
		want error
	}{
		"cut short":     {[]byte("\x12\x05a"), ErrMalformed},
		"bad entry":     {[]byte("\x12\x01\xff"), ErrMalformed},
		"nonce":         {[]byte("\x2a\x01\xff"), ErrMalformed},
		"many entries":  {bytes.Repeat([]byte("\x12\x00"), MaxResources+1), ErrTooMany},
		"many removals": {bytes.Repeat([]byte("\x32\x00"), MaxResources+1), ErrTooMany},
	} {
		if _, err := ParseChunks([][]byte{c.wire}, true); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
