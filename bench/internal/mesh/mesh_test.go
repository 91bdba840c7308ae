package mesh

import (
	"bytes"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
)

func TestReorderedChangesBytesButNotMeaning(t *testing.T) {
	for _, r := range (Mesh{Clusters: 4, Hosts: 4}).Responses() {
		for i, other := range Reordered(r).GetResources() {
			first := r.GetResources()[i]
			if bytes.Equal(first.GetValue(), other.GetValue()) {
				t.Errorf("%s %d has the same bytes", r.GetTypeUrl(), i)
			}
			if diff := cmp.Diff(first, other, protocmp.Transform()); diff != "" {
				t.Errorf("%s %d means something else:\n%s", r.GetTypeUrl(), i, diff)
			}
		}
	}
}

func TestHostsAreDistinct(t *testing.T) {
	m, seen := Mesh{Clusters: 30, Hosts: 10}, map[string]bool{}
	for i := range m.Clusters {
		for _, zone := range m.Assignment(i).GetEndpoints() {
			for _, e := range zone.GetLbEndpoints() {
				seen[e.GetEndpoint().GetAddress().GetSocketAddress().GetAddress()] = true
				seen[string(Pack(e.GetMetadata()).GetValue())] = true
			}
		}
	}
	if len(seen) != 600 {
		t.Errorf("300 hosts have %d addresses and metadata, want 600", len(seen))
	}
}
