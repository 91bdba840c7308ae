package istio

import (
	"errors"
	"testing"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter/istio/internal/peerpb"
)

func TestSendingBaggageIsALack(t *testing.T) {
	r := config.NewReport(peerFields)
	r.Check(&peerpb.Config_PropagationMethod{MethodSpecifier: &peerpb.Config_PropagationMethod_Baggage{Baggage: new(peerpb.Config_Baggage)}})
	if !errors.Is(r.Err(), errors.ErrUnsupported) {
		t.Errorf("got %v, want a lack", r.Err())
	}
}
