package server

import (
	"fmt"
	"regexp"
	"strconv"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/protoyaml"
)

var staticPath = regexp.MustCompile(`^static_resources\.(clusters|listeners|secrets)\[(\d+)\]`)

// staticNames lists the names in one of the lists of static resources.
func staticNames(cfg *bootstrapv3.Bootstrap, list string) []string {
	switch static := cfg.GetStaticResources(); list {
	case "clusters":
		return names(static.GetClusters())
	case "listeners":
		return names(static.GetListeners())
	default:
		return names(static.GetSecrets())
	}
}

func names[M interface{ GetName() string }](list []M) []string {
	out := make([]string, len(list))
	for i, m := range list {
		out[i] = m.GetName()
	}
	return out
}

// layer is one merged file, read again.
type layer struct {
	name  string
	doc   *protoyaml.Document
	sizes map[string]int // of its lists of static resources
}

// locate gives each finding its resource, file and line.
func (b *Bootstrap) locate(findings config.Findings) []*FieldError {
	if len(findings) == 0 {
		return nil
	}
	lists := []string{"clusters", "listeners", "secrets"}
	layers := make([]layer, len(b.files))
	for i, f := range b.files {
		cfg := new(bootstrapv3.Bootstrap)
		doc, _ := protoyaml.Options{AllowUnknown: true}.Unmarshal(f.name, f.data, cfg) // it was read once already
		layers[i] = layer{f.name, doc, map[string]int{}}
		for _, list := range lists {
			layers[i].sizes[list] = len(staticNames(cfg, list))
		}
	}
	resources := map[string][]string{}
	for _, list := range lists {
		resources[list] = staticNames(b.Config, list)
	}

	located := make([]*FieldError, len(findings))
	for i, f := range findings {
		e := &FieldError{Path: f.Path, Err: f.Err}
		located[i] = e
		m := staticPath.FindStringSubmatch(f.Path)
		if m == nil {
			e.File, e.Line = lastSetter(layers, f.Path)
			continue
		}
		list, rest := m[1], f.Path[len(m[0]):]
		index, _ := strconv.Atoi(m[2])
		e.Resource = resources[list][index]
		for _, l := range layers { // merging appends, so the index runs through the files
			if index < l.sizes[list] {
				e.File, e.Line = l.name, l.doc.Line(fmt.Sprintf("static_resources.%s[%d]%s", list, index, rest))
				break
			}
			index -= l.sizes[list]
		}
	}
	return located
}

// lastSetter finds the last of the files that have most of the path. If none has any of it, it names the first file.
func lastSetter(layers []layer, path string) (file string, line int) {
	least := len(path)
	for i, l := range layers {
		if at, missing := l.doc.Find(path); i == 0 || at > 0 && len(missing) <= least {
			file, line, least = l.name, at, len(missing)
		}
	}
	return file, line
}
