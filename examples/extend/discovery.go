package extend

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"

	xdstypev3 "github.com/cncf/xds/go/xds/type/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
)

// HostsFileURL names [HostsFile] in a cluster's cluster_type. Its settings are a TypedStruct, to spare the example a .proto file.
const HostsFileURL = "type.googleapis.com/example.HostsFile"

// HostsFile is a cluster type whose hosts are the IP:port words of a file, which it reads each second.
var HostsFile = upstream.Discovery{
	Build: func(x extension.Context, r config.Report) extension.Source {
		settings := new(xdstypev3.TypedStruct)
		r.Fail("", x.Config.UnmarshalTo(settings))
		fields := settings.GetValue().GetFields()
		path := fields["path"].GetStringValue()
		if path == "" || len(fields) > 1 {
			r.Invalid("value", "needs a path, and nothing else")
		}
		// Build starts nothing. Hearth calls the watch when the cluster warms, and again after the time that it returns.
		watch := func(_ context.Context, set func(*assignment.Assignment) error) (time.Duration, error) {
			hosts, err := readHosts(path)
			if err != nil {
				return time.Second, err // the hosts stay as they are
			}
			return time.Second, set(assignment.Of(hosts...))
		}
		return extension.Watched{What: "the file " + path, Parts: []extension.Part{{Watch: watch}}}
	},
}

func readHosts(path string) ([]netip.AddrPort, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var hosts []netip.AddrPort
	for word := range strings.FieldsSeq(string(text)) {
		host, err := netip.ParseAddrPort(word)
		if err != nil {
			return nil, fmt.Errorf("%s: %q: %w", path, word, err)
		}
		hosts = append(hosts, host)
	}
	return hosts, nil
}
