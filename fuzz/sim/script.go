package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// The types of resource. DNS records are edited like the others, but are never sent.
const (
	cds = "cds"
	eds = "eds"
	lds = "lds"
	rds = "rds"
	sds = "sds"
	dns = "dns"
)

var xdsTypes = []string{cds, eds, sds, lds, rds}

// validation is the secret that is a validation context. The others are certificates.
const validation = "v"

// names are few, so that steps collide.
var names = map[string][]string{
	cds: {"a", "b", "c"}, eds: {"x", "y", "z"}, dns: {"d", "e"}, sds: {"s", "t", validation}, lds: {"m", "n"}, rds: {"q", "r"},
}

// The names that a bootstrap can have.
var staticCluster, staticListener = key{cds, "p"}, key{lds, "f"}

// ports lists where each listener may be.
var ports = map[string][]string{"m": {"81", "82"}, "n": {"83", "84"}, "f": {"85"}}

func wildcard(typ string) bool { return typ == cds || typ == lds }

type key struct{ typ, name string }

// spec is the content of a resource of any type.
type spec struct {
	eds, dns, rds, sds string // the names that a cluster or listener needs
	timeout            string // their initial_fetch_timeout; empty for the default
	hosts              string // one digit for each host: see checkDelay
	port               string // of a listener
	rev                string // tells apart versions that are otherwise equal
	checked            bool
	bad                bool // Envoy would reject it too
	lack               bool // it is valid, but needs something that Hearth lacks; in a cluster, a transport socket
	guard              bool // a listener's filter can deny
	redirect           bool // a listener hands connections to those of their original destinations, and serves the rest
}

type field struct {
	name  string
	value *string
}

func (s *spec) fields() []field {
	return []field{
		{eds, &s.eds}, {dns, &s.dns}, {rds, &s.rds}, {sds, &s.sds},
		{"timeout", &s.timeout}, {"hosts", &s.hosts}, {"port", &s.port}, {"rev", &s.rev},
	}
}

type mark struct {
	name string
	set  *bool
}

func (s *spec) marks() []mark {
	return []mark{{"checked", &s.checked}, {"guard", &s.guard}, {"redirect", &s.redirect}, {"lack", &s.lack}, {"bad", &s.bad}}
}

// refused says whether the resource is NACKed.
func (s spec) refused() bool { return s.bad || s.lack }

func (s spec) String() string {
	text := make([]byte, 0, 64)
	for _, f := range s.fields() {
		if *f.value != "" {
			text = append(append(append(append(text, ' '), f.name...), '='), *f.value...)
		}
	}
	for _, m := range s.marks() {
		if *m.set {
			text = append(append(text, ' '), m.name...)
		}
	}
	return strings.TrimSpace(string(text))
}

func (s spec) fetchTimeout() time.Duration {
	if s.timeout == "" {
		return 15 * time.Second
	}
	return must(time.ParseDuration(s.timeout))
}

// step is one line of a script. These make the bootstrap, wherever they stand:
//
//	delta                  use the incremental protocol
//	cap DURATION           the start timeout
//	fetch DURATION         the initial_fetch_timeout of CDS and LDS
//	static TYPE NAME SPEC  a cluster or listener
//
// These happen in order:
//
//	put TYPE NAME SPEC     change what the control plane or DNS knows; a lookup of an unknown name hangs
//	delete TYPE NAME
//	send TYPE [NAME]       send what the control plane believes the server to lack; with a name, withhold the rest
//	repeat TYPE            send everything; in delta, also say which names do not exist
//	reword TYPE            repeat, in other bytes that mean the same
//	cut                    end the stream, and forget all about it
//	sleep DURATION
//	dump                   read /init_dump
//	rush                   from here on, do not let the server finish one step before the next
type step struct {
	op string
	key
	spec spec
	span time.Duration
}

type script []step

func (s step) String() string {
	if s.op == "sleep" || s.op == "cap" || s.op == "fetch" {
		return s.op + " " + s.span.String()
	}
	return strings.Join(strings.Fields(fmt.Sprint(s.op, " ", s.typ, " ", s.name, " ", s.spec)), " ")
}

func (s script) String() string {
	var text strings.Builder
	for _, step := range s {
		fmt.Fprintln(&text, step)
	}
	return text.String()
}

func parseScript(text string) (s script, err error) {
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if len(words) == 0 || words[0][0] == '#' {
			continue
		}
		next, err := parseStep(append(words, "", ""))
		if err != nil {
			return nil, fmt.Errorf("%q: %w", line, err)
		}
		s = append(s, next)
	}
	return s, nil
}

func parseStep(words []string) (s step, err error) {
	s.op = words[0]
	switch s.op {
	case "delta", "cut", "dump", "rush":
		return s, nil
	case "sleep", "cap", "fetch":
		s.span, err = time.ParseDuration(words[1])
		return s, err
	case "static", "put", "delete", "send", "repeat", "reword":
		s.key = key{words[1], words[2]}
	}
	if s.typ != dns && !slices.Contains(xdsTypes, s.typ) {
		return s, fmt.Errorf("unknown step or type")
	}
	fields, marks := s.spec.fields(), s.spec.marks()
	for _, word := range words[3:] {
		name, value, _ := strings.Cut(word, "=")
		i := slices.IndexFunc(fields, func(f field) bool { return f.name == name })
		j := slices.IndexFunc(marks, func(m mark) bool { return m.name == word })
		switch {
		case i >= 0:
			*fields[i].value = value
		case j >= 0:
			*marks[j].set = true
		case word != "":
			return s, fmt.Errorf("unknown field %q", word)
		}
	}
	return s, nil
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
