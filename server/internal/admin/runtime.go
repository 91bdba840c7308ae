package admin

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/internal/proto/redact"
)

type runtimeEntry struct {
	LayerValues []string `json:"layer_values"`
	FinalValue  string   `json:"final_value"`
}

// runtime has Envoy's shape: each key with its value in each layer. It writes one key at a time.
func (h *handler) runtime(w http.ResponseWriter, _ url.Values) {
	layers := h.server.Runtime().Layers()
	names, keys := []string{}, []string{}
	for _, layer := range layers {
		names = append(names, layer.Name)
		keys = slices.AppendSeq(keys, maps.Keys(layer.Keys))
	}
	slices.Sort(keys)

	j := newJSONWriter(w)
	fmt.Fprintf(j.out, "{\n \"layers\": %s,\n \"entries\": {", indented(names, " "))
	for i, key := range slices.Compact(keys) {
		entry := runtimeEntry{LayerValues: make([]string, len(layers))}
		for i, layer := range layers {
			if value, has := layer.Keys[key]; has {
				shown := proto.CloneOf(&structpb.Struct{Fields: map[string]*structpb.Value{key: value}})
				redact.Message(shown)
				entry.FinalValue = runtimeText(shown.GetFields()[key])
				entry.LayerValues[i] = entry.FinalValue
			}
		}
		j.separate(i, 2)
		j.write(fmt.Appendf(nil, "%s: %s", indented(key, ""), indented(entry, "  ")))
	}
	j.end("\n }\n}\n")
}

func indented[T string | []string | runtimeEntry](value T, prefix string) []byte {
	text, err := json.MarshalIndent(value, prefix, " ")
	abortOn(err)
	return text
}

func runtimeText(value *structpb.Value) string {
	plain := value.AsInterface() // which has no NaN, so it can be marshalled
	if text, isText := plain.(string); isText {
		return text
	}
	text, _ := json.Marshal(plain)
	return string(text)
}

func (h *handler) modifyRuntime(w http.ResponseWriter, q url.Values) {
	if len(q) == 0 {
		badRequest(w, "usage: /runtime_modify?key1=value1&key2=value2; an empty value removes a key")
		return
	}
	changes := make(map[string]string, len(q))
	for key := range q {
		changes[key] = q.Get(key)
	}
	if err := h.server.Runtime().Modify(changes); err != nil {
		badRequest(w, "%s", oneLine(err.Error()))
		return
	}
	fmt.Fprint(w, ok)
}
