package main

import (
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestPoliciesChangeWhileTheServicesRun(t *testing.T) {
	const (
		v1     = "stock-v1 got a price for spiffe://example/stock-v1"
		v2     = "stock-v2 got a price for spiffe://example/stock-v2"
		denied = "stock: PermissionDenied"
	)
	steps := []struct {
		policy
		want []string
	}{
		{policy{MutualTLS: true, StockCaller: shopIdentity}, []string{v1}},
		{policy{MutualTLS: true, StockCaller: shopIdentity, Canary: 50}, []string{v1, v2}},
		{policy{MutualTLS: true, StockCaller: "spiffe://example/other", Canary: 50}, []string{denied}},
		{policy{MutualTLS: true, StockCaller: shopIdentity, Canary: 100}, []string{v2}},
		{policy{StockCaller: shopIdentity, Canary: 100}, []string{denied}}, // without TLS nobody has an identity
		{policy{Canary: 100}, []string{"stock-v2 got a price for a stranger"}},
		{policy{MutualTLS: true}, []string{v1}},
	}
	w := new(world)
	defer w.close()
	if err := w.start(t.Context(), steps[0].policy); err != nil {
		t.Fatal(err)
	}
	if got := w.visit(t.Context()); !slices.Equal(got, steps[0].want) {
		t.Fatalf("the first requests got %q", got)
	}
	for _, step := range steps[1:] {
		if err := w.plane.apply(t.Context(), step.policy); err != nil {
			t.Fatal(err)
		}
		end := time.Now().Add(20 * time.Second)
		for got := w.visit(t.Context()); !slices.Equal(got, step.want); got = w.visit(t.Context()) {
			if time.Now().After(end) {
				t.Fatalf("%+v: got %q, want %q", step.policy, got, step.want)
			}
		}
	}
}
