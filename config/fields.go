package config

import (
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Fields declares what a package or an extension does with the configuration that it reads. Declare it once, as a
// package's variable, and never change it: what is derived from it is kept for the life of the process.
type Fields struct {
	Include   []*Fields // of the packages to which parts of the configuration are handed
	Rules     []Rule
	Skippable []Skippable
	// RuntimeKeys lists those of Envoy's own runtime keys that are read, as patterns in which * stands for any text.
	// Keys that configuration names need no entry.
	RuntimeKeys []string
}

// Rule judges the fields of one message. Lists of fields are separated by white space, and a field that no rule lists is
// a lack. Where several rules list a field, Works outranks OffOnly, and OffOnly outranks Ignored.
type Rule struct {
	Message protoreflect.FullName
	Works   string // implemented; the fields of a message inside need a rule of their own
	Ignored string // telemetry or tuning: accepted with all that is inside, and reported
	OffOnly string // accepted and reported while empty, false or zero; otherwise a lack
	// Partly lists fields that work for some values, each with the sentence that the manual shows. The code that reads
	// the field reports the other values.
	Partly map[string]string
}

// Skippable is a filter or other extension that is not implemented, but that [Report.Skip] may leave out.
type Skippable struct {
	Message protoreflect.FullName // the type of its configuration
	Why     string                // shown in the report and the manual
	// Inert, if set, says whether this configuration does nothing. Otherwise every configuration may be left out.
	Inert func(wire []byte) bool
	// Numbers lets Inert judge YAML, JSON or a TypedStruct of a type that is not linked. It gives the number of each
	// message or integer field that Inert reads, by its dotted path. Without it, only an empty value can be inert.
	Numbers map[string]protowire.Number
}

// All yields f and all that it includes, each once.
func (f *Fields) All() iter.Seq[*Fields] {
	return func(yield func(*Fields) bool) {
		seen := map[*Fields]bool{nil: true}
		for queue := []*Fields{f}; len(queue) > 0; queue = queue[1:] {
			next := queue[0]
			if seen[next] {
				continue
			}
			seen[next] = true
			if !yield(next) {
				return
			}
			queue = append(queue, next.Include...)
		}
	}
}
