package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/internal/proto/redact"
)

type runtimeEntry struct {
	LayerValues []string `json:"layer_values"`
	FinalValue  string   `json:"final_value"`
}

// runtime has Envoy's shape: each key with its value in each layer.
func (h *handler) runtime(w http.ResponseWriter, _ url.Values) {
	page := struct {
		Layers  []string                 `json:"layers"`
		Entries map[string]*runtimeEntry `json:"entries"`
	}{[]string{}, map[string]*runtimeEntry{}}
	layers := h.Runtime().Layers()
	for i, layer := range layers {
		page.Layers = append(page.Layers, layer.Name)
		shown := proto.CloneOf(&structpb.Struct{Fields: layer.Keys})
		redact.Message(shown)
		for key, value := range shown.GetFields() {
			if page.Entries[key] == nil {
				page.Entries[key] = &runtimeEntry{LayerValues: make([]string, len(layers))}
			}
			entry := page.Entries[key]
			entry.FinalValue = runtimeText(value)
			entry.LayerValues[i] = entry.FinalValue
		}
	}
	text, err := json.MarshalIndent(page, "", " ")
	writeJSON(w, text, err)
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
	if err := h.Runtime().Modify(changes); err != nil {
		badRequest(w, "%s", oneLine(err.Error()))
		return
	}
	fmt.Fprint(w, ok)
}
