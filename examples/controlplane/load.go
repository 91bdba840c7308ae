package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	cachev3 "github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	resourcev3 "github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"

	// These extensions are sent as themselves, and any other as a TypedStruct.
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/aggregate/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/tls_inspector/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
)

var servedTypes = []resourcev3.Type{
	resourcev3.ClusterType, resourcev3.EndpointType, resourcev3.ListenerType,
	resourcev3.RouteType, resourcev3.SecretType, resourcev3.RuntimeType,
}

// resourceSet is the content of a folder. Resources are not validated, and may
// refer to ones that are missing: judging them is left to the nodes.
type resourceSet struct {
	version   string // a hash of the files, so that all instances agree on it
	resources map[resourcev3.Type][]types.Resource
	files     map[resourceID]string // where each resource came from
}

type resourceID struct{ typeURL, name string }

// isResourceFile leaves out hidden files, such as those of editors.
func isResourceFile(name string) bool {
	return !strings.HasPrefix(name, ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name))
}

// load reads a folder. No folder has no resources.
func load(dir string) (*resourceSet, error) {
	set := &resourceSet{resources: map[resourcev3.Type][]types.Resource{}, files: map[resourceID]string{}}
	for _, typeURL := range servedTypes {
		set.resources[typeURL] = nil // a type with no resources is still answered
	}
	var entries []os.DirEntry
	if dir != "" {
		var err error
		entries, err = os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
	}
	hash := sha256.New()
	for _, entry := range entries {
		if !isResourceFile(entry.Name()) || !entry.Type().IsRegular() && entry.Type() != os.ModeSymlink {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		var file discoveryv3.DiscoveryResponse
		data, err := config.ReadFile(path, &file)
		if err != nil {
			return nil, err
		}
		fmt.Fprintf(hash, "%d:%s", len(data), data)
		for i, resource := range file.GetResources() {
			if err := set.add(path, resource); err != nil {
				return nil, fmt.Errorf("%s: resources[%d]: %w", path, i, err)
			}
		}
	}
	set.version = fmt.Sprintf("%x", hash.Sum(nil)[:6])
	return set, nil
}

func (s *resourceSet) add(path string, packed *anypb.Any) error {
	typeURL := packed.GetTypeUrl()
	if !slices.Contains(servedTypes, typeURL) {
		return fmt.Errorf("@type must be one of %s", strings.Join(servedTypes, ", "))
	}
	resource, err := packed.UnmarshalNew()
	if err != nil {
		return err
	}
	id := resourceID{typeURL, cachev3.GetResourceName(resource)}
	if id.name == "" {
		return errors.New("the resource has no name")
	}
	if other, taken := s.files[id]; taken {
		return fmt.Errorf("%s %q is already defined in %s", packed.MessageName().Name(), id.name, other)
	}
	s.files[id] = path
	s.resources[typeURL] = append(s.resources[typeURL], resource)
	return nil
}
