package config

import (
	"net/http"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
)

// AppendAction returns an option's append_action, or what its deprecated append field stands for.
func AppendAction(option *corev3.HeaderValueOption, r Report) corev3.HeaderValueOption_HeaderAppendAction {
	action, legacy := option.GetAppendAction(), option.GetAppend()
	switch {
	case legacy == nil:
	case action != corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD:
		r.Invalid("append", "cannot be set together with append_action %v", action)
	case !legacy.GetValue():
		return corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD
	}
	return action
}

// AddHeader adds values under a canonical name, as the action says. It may keep the slice, and changes none that h has.
func AddHeader(h http.Header, name string, values []string, action corev3.HeaderValueOption_HeaderAppendAction) {
	old := h[name]
	switch present := len(old) > 0; {
	case present && action == corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD:
		h[name] = slices.Concat(old, values)
	case present && action == corev3.HeaderValueOption_ADD_IF_ABSENT:
	case !present && action == corev3.HeaderValueOption_OVERWRITE_IF_EXISTS:
	default:
		h[name] = values
	}
}
