package repocheck

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/proxy/filter/all"
	"github.com/hearth/hearth/server"
)

// binaryFields is all that the hearth binary declares.
var binaryFields = func() *config.Fields {
	joined := &config.Fields{Include: []*config.Fields{config.Core, server.Fields, proxy.Fields}}
	for _, def := range all.Filters() {
		joined.Include = append(joined.Include, def.Fields)
	}
	return joined
}()

// outcome is what the rules say of a field. The greatest holds.
type outcome struct {
	rank     int
	sentence string // if it works partly
}

const (
	lacking = iota
	ignored
	offOnly
	partly
	works
)

func outcomesOf(r config.Rule, yield func(field string, o outcome)) {
	for rank, list := range map[int]string{works: r.Works, ignored: r.Ignored, offOnly: r.OffOnly} {
		for name := range strings.FieldsSeq(list) {
			yield(name, outcome{rank: rank})
		}
	}
	for name, sentence := range r.Partly {
		yield(name, outcome{partly, sentence})
	}
}

// joinedRules gives the outcome of each listed field, by message.
func joinedRules() map[protoreflect.FullName]map[string]outcome {
	joined := map[protoreflect.FullName]map[string]outcome{}
	for part := range binaryFields.All() {
		for _, r := range part.Rules {
			if joined[r.Message] == nil {
				joined[r.Message] = map[string]outcome{}
			}
			outcomesOf(r, func(field string, o outcome) {
				if o.rank > joined[r.Message][field].rank {
					joined[r.Message][field] = o
				}
			})
		}
	}
	return joined
}

func descriptorOf(t *testing.T, name protoreflect.FullName) protoreflect.MessageDescriptor {
	t.Helper()
	d, err := protoregistry.GlobalFiles.FindDescriptorByName(name)
	md, ok := d.(protoreflect.MessageDescriptor)
	if !ok {
		t.Errorf("%s has a rule, but is no message that the binary links: %v", name, err)
	}
	return md
}

func TestRulesNameRealFieldsOnce(t *testing.T) {
	for part := range binaryFields.All() {
		for _, r := range part.Rules {
			md, seen := descriptorOf(t, r.Message), map[string]bool{}
			outcomesOf(r, func(field string, _ outcome) {
				if md != nil && md.Fields().ByName(protoreflect.Name(field)) == nil {
					t.Errorf("%s has no field %s", r.Message, field)
				}
				if seen[field] {
					t.Errorf("%s.%s is listed twice", r.Message, field)
				}
				seen[field] = true
			})
		}
	}
}

func TestWorkingFieldsLeadToRules(t *testing.T) {
	rules := joinedRules()
	for _, name := range slices.Sorted(maps.Keys(rules)) {
		md := descriptorOf(t, name)
		for i := 0; md != nil && i < md.Fields().Len(); i++ {
			fd := md.Fields().Get(i)
			inner := fd.Message()
			if fd.IsMap() {
				inner = fd.MapValue().Message()
			}
			if rules[name][string(fd.Name())].rank < partly || inner == nil || inner.ParentFile().Package() == "google.protobuf" {
				continue
			}
			if inner.Fields().Len() > 0 && rules[inner.FullName()] == nil {
				t.Errorf("%s works, but %s has no rule", fd.FullName(), inner.FullName())
			}
		}
	}
}

// skippables lists the extensions that may be left out. One can be declared in several places, such as a filter that both
// listeners and clusters have.
func skippables(t *testing.T) map[protoreflect.FullName]config.Skippable {
	all := map[protoreflect.FullName]config.Skippable{}
	for part := range binaryFields.All() {
		for _, e := range part.Skippable {
			if !e.Message.IsValid() || e.Why == "" {
				t.Errorf("the extension %q needs a type's name and a reason", e.Message)
			}
			if kept, ok := all[e.Message]; ok && (kept.Why != e.Why || (kept.Inert == nil) != (e.Inert == nil)) {
				t.Errorf("%s is listed twice, and differently", e.Message)
			}
			all[e.Message] = e
		}
	}
	return all
}
