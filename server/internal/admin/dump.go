package admin

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/redact"
)

// Dump is the configuration in force, not yet redacted. A section may be nil.
type Dump struct {
	Bootstrap  *adminv3.BootstrapConfigDump
	Clusters   *adminv3.ClustersConfigDump
	Endpoints  *adminv3.EndpointsConfigDump
	Listeners  *adminv3.ListenersConfigDump
	Routes     *adminv3.RoutesConfigDump
	Secrets    *adminv3.SecretsConfigDump
	Extensions *adminv3.EcdsConfigDump
	Scopes     *adminv3.ScopedRoutesConfigDump
	Others     proto.Message // a ClientConfig, with what Envoy's dump has no section for
}

// sections returns copies of the sections, in Envoy's order.
func (d Dump) sections() (list []protoreflect.Message) {
	for _, m := range []proto.Message{d.Bootstrap, d.Clusters, d.Extensions, d.Endpoints, d.Listeners, d.Scopes, d.Routes, d.Secrets, d.Others} {
		if m != nil && m.ProtoReflect().IsValid() {
			list = append(list, withoutACKs(proto.Clone(m)).ProtoReflect())
		}
	}
	return list
}

// withoutACKs drops the status of the route tables that are in order. Envoy shows none, and istioctl compares their entries as text.
func withoutACKs(section proto.Message) proto.Message {
	routes, _ := section.(*adminv3.RoutesConfigDump)
	for _, entry := range routes.GetDynamicRouteConfigs() {
		if entry.GetClientStatus() == adminv3.ClientResourceStatus_ACKED {
			entry.ClientStatus = adminv3.ClientResourceStatus_UNKNOWN
		}
	}
	return section
}

func (h *handler) configDump(w http.ResponseWriter, q url.Values) {
	names, valid := pattern(w, q, "name_regex")
	if !valid {
		return
	}
	configs := h.server.Dump(q.Has("include_eds")).withInlineRoutes().sections()
	if names != nil {
		names.Longest() // so that a match of the whole name is found if there is one
		for _, section := range configs {
			keepNamed(section, names)
		}
	}
	if resource := q.Get("resource"); resource != "" {
		name := protoreflect.Name(resource)
		i := slices.IndexFunc(configs, func(m protoreflect.Message) bool { return m.Descriptor().Fields().ByName(name) != nil })
		if i < 0 {
			http.Error(w, fmt.Sprintf("resource: no dump has a field %q", resource), http.StatusNotFound)
			return
		}
		field := configs[i].Descriptor().Fields().ByName(name)
		if !field.IsList() {
			badRequest(w, "resource: %s is not a repeated field; use mask for it", resource)
			return
		}
		list := configs[i].Get(field).List()
		configs = make([]protoreflect.Message, list.Len())
		for i := range configs {
			configs[i] = list.Get(i).Message()
		}
	}
	if text := q.Get("mask"); text != "" && len(configs) > 0 {
		for _, c := range configs { // first, since the mask may clear the name by which a credential is known
			redact.Message(c.Interface())
		}
		m := parseMask(text)
		fitting := slices.DeleteFunc(slices.Clone(configs), func(c protoreflect.Message) bool { return !m.trim(c) })
		if len(fitting) == 0 {
			badRequest(w, "mask: %q names no field of the dump", text)
			return
		}
		if q.Get("resource") == "" { // a section that the mask does not fit is left out, but a resource is not
			configs = fitting
		}
	}
	h.writeConfigs(w, configs)
}

// writeConfigs writes a ConfigDump of sections, or of the entries of one.
func (h *handler) writeConfigs(w http.ResponseWriter, configs []protoreflect.Message) {
	j := newJSONWriter(w)
	j.marshal = func(m proto.Message) ([]byte, error) {
		h.rendering.Lock() // and not while the reader is waited for
		defer h.rendering.Unlock()
		return redact.JSON(m)
	}
	fmt.Fprint(j.out, "{\n \"configs\": [")
	for i, config := range configs {
		head, lists := split(config.Interface())
		typed, err := anypb.New(head)
		abortOn(err)
		j.separate(i, 2)
		j.object(typed, lists, 1, 2)
	}
	j.end("\n ]\n}\n")
}

// keepNamed drops from each list of a section the resources whose whole name does not match.
func keepNamed(section protoreflect.Message, names *regexp.Regexp) {
	for field, value := range section.Range {
		if !field.IsList() {
			continue
		}
		list, kept := value.List(), 0
		for i := range list.Len() {
			name := resourceName(list.Get(i).Message())
			if at := names.FindStringIndex(name); at != nil && at[1]-at[0] == len(name) {
				list.Set(kept, list.Get(i))
				kept++
			}
		}
		list.Truncate(kept)
	}
}

// resourceName reads an entry's own name, or else that of the resource in its Any.
func resourceName(entry protoreflect.Message) string {
	for _, name := range []protoreflect.Name{"name", "cluster_name"} {
		if field := entry.Descriptor().Fields().ByName(name); field != nil {
			return entry.Get(field).String()
		}
	}
	for field, value := range entry.Range {
		if field.Message() == nil || field.IsList() {
			continue
		}
		if packed, ok := value.Message().Interface().(*anypb.Any); ok {
			if resource, err := packed.UnmarshalNew(); err == nil {
				return resourceName(resource.ProtoReflect())
			}
		}
	}
	return ""
}
