package config

import (
	"net/http"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
)

func TestAddHeader(t *testing.T) {
	for action, want := range map[corev3.HeaderValueOption_HeaderAppendAction][2]string{
		corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD:    {"old,new", "new"},
		corev3.HeaderValueOption_ADD_IF_ABSENT:              {"old", "new"},
		corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD: {"new", "new"},
		corev3.HeaderValueOption_OVERWRITE_IF_EXISTS:        {"new", ""},
	} {
		h := http.Header{"A": {"old"}}
		AddHeader(h, "A", []string{"new"}, action)
		AddHeader(h, "B", []string{"new"}, action)
		if got := [2]string{strings.Join(h["A"], ","), strings.Join(h["B"], ",")}; got != want {
			t.Errorf("%v: got %q, want %q", action, got, want)
		}
	}
}
