// Package xdstp reads resource names of the form xdstp://authority/type/id?parameters#directives.
package xdstp

import (
	"slices"
	"strings"
)

const scheme = "xdstp://"

// Is says whether a name has this form. Any other is opaque.
func Is(name string) bool { return strings.HasPrefix(name, scheme) }

// IsGlob says whether a name stands for a collection.
func IsGlob(name string) bool { return name != "" && Collection(name) == name }

// Split returns the authority of an xdstp name, and what follows its slash.
func Split(name string) (authority, rest string) {
	authority, rest, _ = strings.Cut(strings.TrimPrefix(name, scheme), "/")
	return authority, rest
}

// Canonical sorts the context parameters of an xdstp name, whose order means nothing. Other names stay as they are.
func Canonical(name string) string {
	if !Is(name) {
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

// Collection returns the glob that covers a canonical xdstp name, or "". A glob is its own collection.
func Collection(name string) string {
	if !Is(name) {
		return ""
	}
	path, _, _ := strings.Cut(name, "?")
	return path[:strings.LastIndexByte(path, '/')+1] + "*" + name[len(path):]
}
