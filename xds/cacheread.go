package xds

import "fmt"

// ReadCache lists the resources in a file of [Options.CacheFile], whichever node wrote it. It does not change the file, which
// may be in use.
func ReadCache(path string) (all []ResourceStatus, err error) {
	_, types, err := readCache(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, t := range types {
		for _, r := range t.resources {
			all = append(all, ResourceStatus{TypeURL: t.url, Name: r.name, Standing: Accepted, Version: r.version, Wire: r.body.wire.Bytes()})
		}
	}
	return all, nil
}
