package xds

import (
	"slices"
	"strings"
)

const xdstp = "xdstp://"

// canonical sorts the context parameters of an xdstp name, whose order means nothing. Other names stay as they are.
func canonical(name string) string {
	if !strings.HasPrefix(name, xdstp) {
		return name
	}
	rest, directives, hasDirectives := strings.Cut(name, "#")
	path, query, hasQuery := strings.Cut(rest, "?")
	if !hasQuery {
		return name
	}
	params := strings.Split(query, "&")
	slices.Sort(params)
	name = path + "?" + strings.Join(params, "&")
	if hasDirectives {
		name += "#" + directives
	}
	return name
}

// collection returns the glob that covers a canonical xdstp name, or "". A glob is its own collection.
func collection(name string) string {
	if !strings.HasPrefix(name, xdstp) {
		return ""
	}
	path, _, _ := strings.Cut(name, "?")
	return path[:strings.LastIndexByte(path, '/')+1] + "*" + name[len(path):]
}
