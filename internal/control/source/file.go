package source

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/internal/proto/xdswire"
	"github.com/hearth/hearth/xds"
)

// file is a file that holds one DiscoveryResponse.
type file struct {
	path      string
	directory string        // watched_directory, or empty
	interval  time.Duration // 0 for the default
}

func statRegular(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return info, err
}

// stamp is the state of a file and its watched directory. Each is nil if it is missing.
type stamp [2]fs.FileInfo

func (f file) stamp() (s stamp) {
	s[0], _ = os.Stat(f.path)
	if f.directory != "" {
		s[1], _ = os.Stat(f.directory)
	}
	return s
}

func (s stamp) equal(other stamp) bool {
	return slices.EqualFunc(s[:], other[:], func(a, b fs.FileInfo) bool {
		if a == nil || b == nil {
			return a == b
		}
		return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size() && a.Mode() == b.Mode()
	})
}

// replaces says whether another file has taken the place of the one before, as after a rename.
func (s stamp) replaces(before stamp) bool {
	return s[0] != nil && before[0] != nil && !os.SameFile(s[0], before[0])
}

// contents is what a file holds. Each resource in it stands or falls alone.
type contents struct {
	version   string
	resources []*discoveryv3.Resource
	faults    []*discoveryv3.ResourceError
	names     map[string]bool // of both; "" if some resource has no name, and so may be any
}

// lacks says whether the file certainly does not have a name.
func (c *contents) lacks(name string) bool { return !c.names[name] && !c.names[""] }

// read fails only for a fault of the file as a whole.
func (f file) read(typ *xdstype.Type) (*contents, error) {
	var response discoveryv3.DiscoveryResponse
	faults, err := f.decode(&response)
	if err != nil {
		return nil, err
	}
	return sortOut(f.path, &response, faults, typ), nil
}

// sortOut names the resources of a response, and sets apart those with a fault.
func sortOut(origin string, response *discoveryv3.DiscoveryResponse, faults map[int]protoyaml.Errors, typ *xdstype.Type) *contents {
	c := &contents{version: response.GetVersionInfo(), names: make(map[string]bool, len(response.GetResources()))}
	for i, entry := range response.GetResources() {
		res, err := wrap(entry, typ)
		c.names[res.GetName()] = true
		if len(faults[i]) > 0 {
			err = faults[i]
		} else if err != nil {
			err = fmt.Errorf("%s: resources[%d]: %w", origin, i, err)
		}
		if err != nil {
			c.faults = append(c.faults, &discoveryv3.ResourceError{
				ResourceName: &discoveryv3.ResourceName{Name: res.GetName()},
				ErrorDetail:  status.New(codes.InvalidArgument, strings.ToValidUTF8(err.Error(), "?")).Proto(),
			})
			continue
		}
		res.Version = cmp.Or(res.GetVersion(), c.version)
		c.resources = append(c.resources, res)
	}
	return c
}

// decode also returns, by position, the faults that lie within one resource.
func (f file) decode(response *discoveryv3.DiscoveryResponse) (map[int]protoyaml.Errors, error) {
	if _, err := statRegular(f.path); err != nil {
		return nil, err
	}
	data, err := protoyaml.ReadFile(f.path)
	if err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(data)) == 0 { // as it is for a moment during a write in place
		return nil, fmt.Errorf(`%s: the file is empty; to list no resources, write "resources: []"`, f.path)
	}
	// As on a stream, an encoded response may come from a newer API.
	options := protoyaml.Options{AllowUnknown: strings.EqualFold(filepath.Ext(f.path), ".pb")}
	_, err = options.Unmarshal(f.path, data, response)
	return byResource(err)
}

// unreadable is the error for a file, or the answer to a poll, of which nothing can be used.
func unreadable(err error) error {
	return &xds.SourceError{Err: err, TooLarge: protoyaml.TooLarge(err)}
}

// byResource sorts a document's errors by the resource that each lies in. It returns err itself if one lies in none, or
// has kept the rest of the document from being read.
func byResource(err error) (map[int]protoyaml.Errors, error) {
	all, ok := errors.AsType[protoyaml.Errors](err)
	if !ok || errors.Is(err, protoyaml.ErrLimit) {
		return nil, err
	}
	faults := map[int]protoyaml.Errors{}
	for _, fault := range all {
		var i int
		if n, _ := fmt.Sscanf(fault.Path, "resources[%d]", &i); n != 1 {
			return nil, err
		}
		faults[i] = append(faults[i], fault)
	}
	return faults, nil
}

// wrap puts a resource in a wrapper that names it. After an error the wrapper has the name, if that is known.
func wrap(entry *anypb.Any, typ *xdstype.Type) (*discoveryv3.Resource, error) {
	res := &discoveryv3.Resource{Resource: entry}
	if entry.MessageIs(res) {
		if err := entry.UnmarshalTo(res); err != nil {
			return nil, err
		}
	}
	if got := res.GetResource().MessageName(); string(got) != typ.Name() {
		return res, fmt.Errorf("has type %q, want %q", got, typ.Name())
	}
	name, _ := xdswire.Name(res.GetResource().GetValue())
	res.Name = cmp.Or(res.GetName(), string(name))
	if res.GetName() == "" || !utf8.ValidString(res.GetName()) {
		return nil, errors.New("has no name")
	}
	return res, nil
}
