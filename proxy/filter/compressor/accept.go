package compressor

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// outcome is what became of a client's Accept-Encoding.
type outcome uint8

const (
	absent outcome = iota
	identity
	wildcard
	used
	overshadowed
	notValid
)

var outcomeNames = [...]string{
	absent: "no_accept_header", identity: "header_identity", wildcard: "header_wildcard", used: "header_compressor_used",
	overshadowed: "header_compressor_overshadowed", notValid: "header_not_valid",
}

type preference struct {
	coding string
	weight float64
}

// preferences reads Accept-Encoding, and leaves out what has a malformed weight.
func preferences(values []string) (list []preference) {
	for item := range strings.SplitSeq(strings.ToLower(strings.Join(values, ",")), ",") {
		coding, parameter, _ := strings.Cut(item, ";")
		p := preference{strings.TrimSpace(coding), 1}
		if name, value, _ := strings.Cut(parameter, "="); strings.TrimSpace(name) == "q" {
			weight, err := strconv.ParseFloat(strings.TrimSpace(value), 64)
			if valid := err == nil && weight >= 0 && weight <= 1; !valid {
				continue
			}
			p.weight = weight
		}
		list = append(list, p)
	}
	return list
}

// choose returns the compressor that is to have a response, or nil.
func (o *offer) choose(response http.Header) (winner *compressor, why outcome) {
	if o == nil || o.accepted == nil {
		return nil, absent
	}
	wanted := preferences(o.accepted)
	able := slices.DeleteFunc(slices.Clone(o.compressors), func(c *compressor) bool {
		return !c.responses.takesType(response) || slices.Contains(wanted, preference{c.library.coding, 0})
	})
	best, why := 0.0, notValid
	for _, p := range wanted {
		c, kind := p.answer(able)
		if kind != notValid && (p.weight > best || p.weight == best && best > 0 && c != nil && c.first && (winner == nil || !winner.first)) {
			winner, why, best = c, kind, p.weight
		}
	}
	return winner, why
}

// answer finds the compressor for one preference.
func (p preference) answer(able []*compressor) (*compressor, outcome) {
	if i := slices.IndexFunc(able, func(c *compressor) bool { return c.library.coding == p.coding }); i >= 0 {
		return able[i], used
	}
	switch {
	case p.coding == "identity":
		return nil, identity
	case p.coding == "*" && len(able) > 0:
		return able[max(slices.IndexFunc(able, func(c *compressor) bool { return c.first }), 0)], wildcard
	}
	return nil, notValid
}
