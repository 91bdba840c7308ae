package extauthz

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/query"
	"github.com/hearth/hearth/proxy/internal/headername"
)

type outcome uint8

const (
	denied outcome = iota
	allowed
	failed  // the service gave no decision
	invalid // the question or the answer is unusable
)

// verdict is what a service has said, whichever way it was asked.
type verdict struct {
	outcome  outcome
	err      error // if it is failed or invalid
	metadata *structpb.Struct
	// response edits the response of an allowed request. Otherwise it has the headers of the reply.
	response []edit

	// These are for a reply.
	status int
	body   string

	// These change an allowed request.
	request             []edit
	remove, removeQuery []string
	setQuery            []*corev3.QueryParameter
}

// edit changes one header, or a pseudo-header.
type edit struct {
	name   string // in lower case
	values []string
	action corev3.HeaderValueOption_HeaderAppendAction
}

const (
	add     = corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD
	replace = corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD
)

func (e edit) valid() bool {
	valid := httpio.ValidValue
	switch e.name {
	case "host", ":authority":
		valid = httpio.ValidHost
	case ":method":
		valid = func(method string) bool { return httpio.ValidName(method) && method != http.MethodConnect }
	case ":path":
		valid = func(path string) bool { return strings.HasPrefix(path, "/") && httpio.ValidTarget(path) }
	case ":scheme":
		valid = func(scheme string) bool { return scheme == "http" || scheme == "https" }
	}
	_, known := corev3.HeaderValueOption_HeaderAppendAction_name[int32(e.action)]
	return known && httpio.ValidName(strings.TrimPrefix(e.name, ":")) && !slices.ContainsFunc(e.values, func(v string) bool { return !valid(v) })
}

func (e edit) apply(h http.Header) {
	if name, ok := headername.Settable(e.name); ok {
		config.AddHeader(h, name, slices.Clip(e.values), e.action)
	}
}

func (e edit) applyToRequest(x *filter.Exchange) {
	switch last := e.values[len(e.values)-1]; {
	case e.action == corev3.HeaderValueOption_ADD_IF_ABSENT || e.name != "host" && e.name[0] != ':':
		e.apply(x.Request.Header)
	case e.name == "host" || e.name == ":authority":
		x.Request.Host = last
	case e.name == ":scheme":
		x.Scheme = last
	case x.Request.Method == http.MethodConnect: // a tunnel stays one
	case e.name == ":method":
		x.Request.Method = last
	case e.name == ":path":
		x.SetPath(last)
	}
}

// check returns what is wrong with the verdict's changes, and takes out those that the rules pass over.
func (v *verdict) check(rules *mutationRules) (err error) {
	for _, e := range slices.Concat(v.request, v.response) {
		if !e.valid() {
			return fmt.Errorf("the service's header %.100q is not valid", e.name)
		}
	}
	if v.status != 0 && (v.status < 200 || v.status > 599) {
		return fmt.Errorf("the service's status %d is not valid", v.status)
	}
	for _, p := range v.setQuery {
		if !encoded(p.GetKey(), "&#=") || !encoded(p.GetValue(), "&#") {
			return fmt.Errorf("the service's query parameter %.100q is not percent-encoded", p.GetKey())
		}
	}
	barred := func(name string, replacing bool) bool {
		permitted := rules.permit(match.Lower(name), replacing)
		if !permitted && rules.strict {
			err = fmt.Errorf("decoder_header_mutation_rules forbid a change of %.100q", name)
		}
		return !permitted
	}
	v.request = slices.DeleteFunc(v.request, func(e edit) bool { return barred(e.name, e.action != add) })
	v.remove = slices.DeleteFunc(v.remove, func(name string) bool { return barred(name, false) })
	return err
}

func encoded(text, reserved string) bool {
	_, err := url.PathUnescape(text)
	return text == "" || err == nil && httpio.ValidTarget(text) && !strings.ContainsAny(text, reserved)
}

func (v *verdict) editRequest(x *filter.Exchange) {
	for _, e := range v.request {
		e.applyToRequest(x)
	}
	for _, name := range v.remove {
		if name := http.CanonicalHeaderKey(name); headername.Travels(name) {
			delete(x.Request.Header, name)
		}
	}
	if !v.editsQuery() || x.Request.Method == http.MethodConnect {
		return
	}
	target := x.Head().Path
	for _, p := range v.setQuery {
		target = query.Set(target, p.GetKey(), p.GetValue())
	}
	for _, name := range v.removeQuery {
		target = query.Remove(target, name)
	}
	x.SetPath(target)
}

// fits counts a request's headers as Envoy does, with its four pseudo-headers.
func fits(x *filter.Exchange, limits filter.HeaderLimits) bool {
	fields := 4
	for _, values := range x.Request.Header {
		fields += len(values)
	}
	return fields <= limits.Fields && x.RequestHeadSize() <= int64(limits.Bytes)
}

func (v *verdict) editsQuery() bool { return len(v.setQuery)+len(v.removeQuery) > 0 }

// affectsRoute reports whether the request changes in its query, or in one of the headers. No headers stand for all.
func (v *verdict) affectsRoute(headers []string) bool {
	routed := func(name string) bool {
		return len(headers) == 0 || slices.ContainsFunc(headers, func(h string) bool { return match.NewName(h) == match.NewName(name) })
	}
	return v.editsQuery() || slices.ContainsFunc(v.remove, routed) || slices.ContainsFunc(v.request, func(e edit) bool { return routed(e.name) })
}
