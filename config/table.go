// Package config decides what becomes of each configuration field, so that none is silently ignored.
//
// A field works; or it only concerns telemetry or tuning, or is inert as configured, and is reported; or the resource
// is rejected. The table in the table_*.go files decides, and a field that it does not list is rejected.
package config

import (
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// rule judges the fields of one message. Lists of fields are separated by white space.
type rule struct {
	message protoreflect.FullName
	works   string // implemented; the fields of a message inside need a rule of their own
	ignored string // telemetry or tuning: accepted with all that is inside, and reported
	offOnly string // accepted and reported while empty, false or zero; otherwise rejected
	// partly lists fields that work for some values, each with the sentence that the manual shows. The code that reads
	// the field rejects or reports the other values.
	partly map[protoreflect.Name]string
}

// extension is a filter or other extension that Hearth lacks but may leave out.
type extension struct {
	message protoreflect.FullName // the type of its configuration
	why     string                // shown in the report and the manual
	// inert, if set, says whether this configuration does nothing. Otherwise every configuration may be left out.
	inert func(wire []byte) bool
	// numbers lets inert judge YAML, JSON or a TypedStruct of a type that is not linked. It gives the number of each
	// message or integer field that inert reads, by its dotted path. Without it, only an empty value can be inert.
	numbers map[string]protowire.Number
}

func allRules() []rule {
	return slices.Concat(coreRules, bootstrapRules, sourceRules, clusterRules, balancingRules, transportRules, listenerRules, proxyRules)
}

func allExtensions() []extension {
	return slices.Concat(bootstrapExtensions, clusterExtensions, listenerExtensions, proxyExtensions)
}

type verdict uint8

const (
	rejected verdict = iota
	works
	ignored
	offOnly
)

// verdicts is the table by message and field. It is built once and never changes.
var verdicts = sync.OnceValue(func() map[protoreflect.FullName]map[protoreflect.Name]verdict {
	table := map[protoreflect.FullName]map[protoreflect.Name]verdict{}
	for _, r := range allRules() {
		fields := map[protoreflect.Name]verdict{}
		for v, list := range map[verdict]string{works: r.works, ignored: r.ignored, offOnly: r.offOnly} {
			for name := range strings.FieldsSeq(list) {
				fields[protoreflect.Name(name)] = v
			}
		}
		for name := range r.partly {
			fields[name] = works
		}
		table[r.message] = fields
	}
	return table
})

// skippable is an extension with its finding, which is made once.
type skippable struct {
	extension
	finding error
}

var extensions = sync.OnceValue(func() map[protoreflect.FullName]skippable {
	table := map[protoreflect.FullName]skippable{}
	for _, e := range allExtensions() {
		table[e.message] = skippable{e, note(string(e.message) + " is skipped: " + e.why)}
	}
	return table
})
