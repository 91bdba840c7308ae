package redact

import (
	"strings"
	"testing"
)

func TestHarmlessStructIsShownLikeMetadata(t *testing.T) {
	m, _ := load(t, wrapped("udpa.type.v1", "x/envoy.tcp.metadataexchange.config.MetadataExchange", "{protocol: istio-peer-exchange, password: hunter2}"))
	if page := dump(t, m); !strings.Contains(page, "istio-peer-exchange") || strings.Contains(page, "hunter2") {
		t.Error(page)
	}
}
