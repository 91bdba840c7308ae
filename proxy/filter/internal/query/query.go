// Package query reads and edits the parameters of a request's target, and leaves the bytes of the others as they are.
//
// Names are compared after percent-decoding, since that is how a backend will read them.
package query

import (
	"net/url"
	"slices"
	"strings"
)

func decode(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}

// Values returns every value of a parameter, percent-decoded.
func Values(target, name string) (values []string) {
	_, query, found := strings.Cut(target, "?")
	if !found {
		return nil
	}
	for pair := range strings.SplitSeq(query, "&") {
		if key, value, _ := strings.Cut(pair, "="); decode(key) == name {
			values = append(values, decode(value))
		}
	}
	return values
}

// Remove returns the target without a parameter.
func Remove(target, name string) string {
	path, query, found := strings.Cut(target, "?")
	if !found {
		return target
	}
	kept := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		key, _, _ := strings.Cut(pair, "=")
		return decode(key) == name
	})
	if len(kept) == 0 {
		return path
	}
	return path + "?" + strings.Join(kept, "&")
}

// Set returns the target with one value for a parameter. The name and the value are percent-encoded already.
func Set(target, name, value string) string {
	target = Remove(target, decode(name))
	separator := "?"
	if strings.Contains(target, "?") {
		separator = "&"
	}
	return target + separator + name + "=" + value
}
