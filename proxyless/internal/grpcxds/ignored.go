package grpcxds

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// NoteIgnored logs what the bootstrap asks for in vain.
func (d *Dialect) NoteIgnored() {
	for _, field := range d.ignored {
		d.Log.Warn("this part of gRPC's bootstrap has no effect", "field", field)
	}
}

// unknownFields lists those at the top of a bootstrap.
func unknownFields(data []byte) []string {
	top, _ := decode[map[string]json.RawMessage](data) // it has been decoded before
	for known := range reflect.TypeFor[bootstrap]().Fields() {
		delete(top, known.Tag.Get("json"))
	}
	return slices.Sorted(maps.Keys(top))
}

func (b *bootstrap) ignored() []string {
	fields := ignoredOf("xds_servers", b.Servers)
	for _, name := range slices.Sorted(maps.Keys(b.Authorities)) {
		a, at := b.Authorities[name], fmt.Sprintf("authorities[%q].", name)
		fields = append(fields, ignoredOf(at+"xds_servers", a.Servers)...)
		if a.ClientTemplate != "" {
			fields = append(fields, at+"client_listener_resource_name_template")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(b.Providers)) {
		if plugin := b.Providers[name].Plugin; plugin != fileWatcher {
			fields = append(fields, fmt.Sprintf("certificate_providers[%q]: %s", name, plugin))
		}
	}
	return fields
}

func ignoredOf(at string, servers []xdsServer) (fields []string) {
	for i, s := range servers {
		for _, feature := range s.Features {
			if feature != "xds_v3" {
				fields = append(fields, fmt.Sprintf("%s[%d].server_features: %s", at, i, feature))
			}
		}
		for _, c := range s.Call {
			if c.Type != "jwt_token_file" {
				fields = append(fields, fmt.Sprintf("%s[%d].call_creds: %s", at, i, c.Type))
			}
		}
	}
	return fields
}
