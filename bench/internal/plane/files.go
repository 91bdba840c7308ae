package plane

import (
	"fmt"
	"os"
	"path/filepath"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
)

// ReadFolder reads every file named *.pb in dir as an encoded DiscoveryResponse, in the order of their names.
func ReadFolder(dir string) ([]*discoveryv3.DiscoveryResponse, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var responses []*discoveryv3.DiscoveryResponse
	for _, e := range entries {
		if filepath.Ext(e.Name()) != ".pb" {
			continue
		}
		r, err := readFile(filepath.Join(dir, e.Name()))
		if err != nil {
			return nil, err
		}
		responses = append(responses, r)
	}
	if len(responses) == 0 {
		return nil, fmt.Errorf("%s has no file named *.pb", dir)
	}
	return responses, nil
}

func readFile(path string) (*discoveryv3.DiscoveryResponse, error) {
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

// WriteFile stores a response.
func WriteFile(path string, r *discoveryv3.DiscoveryResponse) error {
	wire, err := proto.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(path, wire, 0o600)
}
