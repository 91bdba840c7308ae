// Package recording saves what a control plane sends to a node, and reads that back from any of its stored forms.
//
// A recording is a folder of files named *.pb, each an encoded DiscoveryResponse of Envoy's v3 API. The admin page
// /config_dump and the xDS cache hold the same resources in other forms.
package recording

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/xds"
)

const (
	responseSuffix = ".pb"
	cacheSuffix    = ".cache"
)

// recorded lists the types that a recording holds.
func recorded() []*xdstype.Type {
	return []*xdstype.Type{xdstype.Cluster, xdstype.Assignment, xdstype.Listener, xdstype.RouteTable, xdstype.Extension}
}

// Read returns the resources of a folder or file of a recording or of the xDS cache, or of a file with a /config_dump. Of
// a dump it leaves out the fields that this build does not know, and lists them. There is at least one resource.
func Read(path string) (resources []*anypb.Any, unknown []error, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil, err
	}
	switch {
	case info.IsDir():
		resources, err = readFolder(path)
	case filepath.Ext(path) == responseSuffix:
		var response *discoveryv3.DiscoveryResponse
		response, err = ReadResponse(path)
		resources = unwrapped(response)
	case filepath.Ext(path) == cacheSuffix:
		resources, err = readCache(path)
	default:
		resources, unknown, err = readDumpFile(path)
	}
	if err == nil && len(resources) == 0 {
		err = fmt.Errorf("%s has no resource from a control plane", path)
	}
	return resources, unknown, err
}

func readFolder(dir string) (resources []*anypb.Any, err error) {
	responses, err := ReadResponses(dir)
	if err != nil {
		return nil, err
	}
	for _, r := range responses {
		resources = append(resources, unwrapped(r)...)
	}
	caches, err := filesIn(dir, cacheSuffix)
	if err != nil {
		return nil, err
	}
	if len(responses)+len(caches) == 0 {
		return nil, fmt.Errorf("%s has no file named *%s or *%s", dir, responseSuffix, cacheSuffix)
	}
	for _, path := range caches {
		cached, err := readCache(path)
		if err != nil {
			return nil, err
		}
		resources = append(resources, cached...)
	}
	return resources, nil
}

// unwrapped returns the resources of a response, without their Resource wrappers.
func unwrapped(r *discoveryv3.DiscoveryResponse) (resources []*anypb.Any) {
	for _, resource := range r.GetResources() {
		if wrapper := new(discoveryv3.Resource); resource.UnmarshalTo(wrapper) == nil {
			resource = wrapper.GetResource() // nil in a heartbeat
		}
		if resource != nil {
			resources = append(resources, resource)
		}
	}
	return resources
}

func readCache(path string) (resources []*anypb.Any, err error) {
	cached, err := xds.ReadCache(path)
	for _, r := range cached {
		if slices.Contains(recorded(), xdstype.ByURL(r.TypeURL)) {
			resources = append(resources, &anypb.Any{TypeUrl: r.TypeURL, Value: r.Wire})
		}
	}
	return resources, err
}

func readDumpFile(path string) (resources []*anypb.Any, unknown []error, err error) {
	text, err := protoyaml.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	dump, err := ReadDump(path, text)
	return dump.Resources, dump.Unknown, err
}

// filesIn lists paths in the order of their names. Hidden files are passed over, since macOS puts one beside each that it copies.
func filesIn(dir, suffix string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), suffix) && !strings.HasPrefix(e.Name(), ".") {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	return paths, err
}

// ReadResponses reads each file named *.pb in dir, in the order of their names.
func ReadResponses(dir string) (responses []*discoveryv3.DiscoveryResponse, err error) {
	paths, err := filesIn(dir, responseSuffix)
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		r, err := ReadResponse(path)
		if err != nil {
			return nil, err
		}
		responses = append(responses, r)
	}
	return responses, nil
}

// ReadResponse reads one file.
func ReadResponse(path string) (*discoveryv3.DiscoveryResponse, error) {
	wire, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r := new(discoveryv3.DiscoveryResponse)
	if err := proto.Unmarshal(wire, r); err != nil {
		return nil, fmt.Errorf("%s is not a DiscoveryResponse: %w", path, err)
	}
	if r.GetTypeUrl() == "" {
		return nil, fmt.Errorf("%s has no type_url", path)
	}
	return r, nil
}

// WriteResponse stores a response.
func WriteResponse(path string, r *discoveryv3.DiscoveryResponse) error {
	wire, err := proto.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(path, wire, 0o600)
}

// Responses puts resources into one response for each type.
func Responses(resources []*anypb.Any) (responses []*discoveryv3.DiscoveryResponse) {
	byType := map[string]*discoveryv3.DiscoveryResponse{}
	for _, resource := range resources {
		r := byType[resource.GetTypeUrl()]
		if r == nil {
			r = &discoveryv3.DiscoveryResponse{TypeUrl: resource.GetTypeUrl()}
			byType[r.GetTypeUrl()], responses = r, append(responses, r)
		}
		r.Resources = append(r.Resources, resource)
	}
	return responses
}

// MakeFolder prepares a folder for [Recording.Write]. It refuses one that holds a recording, since the two would mix.
func MakeFolder(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	paths, err := filesIn(dir, responseSuffix)
	if len(paths) > 0 {
		return fmt.Errorf("%s exists: record into a folder without files named *%s", paths[0], responseSuffix)
	}
	return err
}

// Write stores a file for each type, such as cds.pb, and returns a line about each.
func (r *Recording) Write(dir string) (lines []string, err error) {
	for _, response := range Responses(r.Resources) {
		path := filepath.Join(dir, strings.ToLower(xdstype.ByURL(response.GetTypeUrl()).Service)+responseSuffix)
		err = errors.Join(err, WriteResponse(path, response))
		lines = append(lines, fmt.Sprintf("%s: %d", path, len(response.GetResources())))
	}
	return lines, err
}
