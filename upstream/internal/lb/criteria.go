package lb

import (
	"maps"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/upstream/assignment"
)

// Criteria names a subset by the envoy.lb metadata of its hosts. It is immutable: build it once for each route.
type Criteria struct {
	labels []assignment.Label
	// fallbacks is set if there is a criterion "fallback_list". It has each element laid over the other criteria.
	fallbacks [][]assignment.Label
}

const fallbackListKey = "fallback_list"

// NewCriteria merges structs, any of which may be nil. A later one overrides an earlier one, key by key. The result
// is nil if they have no fields.
func NewCriteria(structs ...*structpb.Struct) *Criteria {
	merged := overlay(structs...)
	if len(merged.Fields) == 0 {
		return nil
	}
	c := &Criteria{labels: assignment.LabelsOf(merged)}
	if list, ok := merged.Fields[fallbackListKey]; ok {
		delete(merged.Fields, fallbackListKey)
		for _, element := range list.GetListValue().GetValues() {
			c.fallbacks = append(c.fallbacks, assignment.LabelsOf(overlay(merged, element.GetStructValue())))
		}
		if c.fallbacks == nil {
			c.fallbacks = append(c.fallbacks, assignment.LabelsOf(merged))
		}
	}
	return c
}

func overlay(structs ...*structpb.Struct) *structpb.Struct {
	merged := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for _, s := range structs {
		maps.Copy(merged.Fields, s.GetFields())
	}
	return merged
}
