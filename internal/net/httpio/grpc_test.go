package httpio

import (
	"net/http"
	"testing"

	"google.golang.org/grpc/codes"
)

func TestGRPCMessageIsAValidValue(t *testing.T) {
	for message, want := range map[string]string{"a b/c": "a b/c", " 5% ": "%205%25%20", "é\r\n": "%C3%A9%0D%0A", "": ""} {
		h := http.Header{}
		SetGRPCStatus(h, codes.Unavailable, message)
		if got := h.Get("Grpc-Status") + " " + h.Get("Grpc-Message"); got != "14 "+want {
			t.Errorf("%q gave %q, want 14 and %q", message, got, want)
		}
	}
}
