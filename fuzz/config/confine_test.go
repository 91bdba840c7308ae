package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	xdstypev3 "github.com/cncf/xds/go/xds/type/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/test/testcert"
)

// pathFields are the fields whose text reaches the file system, and the file that stands in for one that is not there.
var pathFields = map[protoreflect.FullName]string{
	"envoy.config.core.v3.DataSource.filename":                   "missing",
	"envoy.config.core.v3.WatchedDirectory.path":                 ".",
	"envoy.config.core.v3.ConfigSource.path":                     "missing",
	"envoy.config.core.v3.PathConfigSource.path":                 "missing",
	"envoy.extensions.access_loggers.file.v3.FileAccessLog.path": "access.log",

	"envoy.config.core.v3.HealthCheck.event_log_path":                                           "events.log",
	"envoy.config.bootstrap.v3.ClusterManager.OutlierDetection.event_log_path":                  "events.log",
	"envoy.extensions.health_check.event_sinks.file.v3.HealthCheckEventFileSink.event_log_path": "events.log",
}

var malformed = []byte{0xff}

// sandbox is the one directory that configuration may name.
type sandbox struct {
	dir   string
	files map[string]string
}

func newSandbox(t testing.TB) sandbox {
	ca := testcert.NewCA()
	leaf := ca.Issue("web.test")
	s := sandbox{t.TempDir(), map[string]string{
		"ca.pem": ca.PEM, "crl.pem": ca.CRL(), "cert.pem": leaf.PEM, "key.pem": leaf.KeyPEM, "empty.yaml": "resources: []",
	}}
	for name, text := range s.files {
		if err := os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

// confine points every path in m, at any depth, into the sandbox. It reports whether there was one.
func (s sandbox) confine(m protoreflect.Message) (found bool) {
	if packed, ok := m.Interface().(*anypb.Any); ok {
		return s.confineAny(packed)
	}
	descend := func(v protoreflect.Value) { found = s.confine(v.Message()) || found }
	for field, v := range m.Range {
		switch name, isPath := pathFields[field.FullName()]; {
		case isPath:
			if base := filepath.Base(v.String()); s.files[base] != "" && name == "missing" {
				name = base
			}
			m.Set(field, protoreflect.ValueOfString(filepath.Join(s.dir, name)))
			found = true
		case field.IsMap():
			for _, entry := range v.Map().Range {
				if field.MapValue().Message() != nil {
					descend(entry)
				}
			}
		case field.Message() == nil:
		case field.IsList():
			for i := range v.List().Len() {
				descend(v.List().Get(i))
			}
		default:
			descend(v)
		}
	}
	return found
}

// confineWire is confine for an encoding of m's type. What cannot be read cannot be confined, so it is replaced.
func (s sandbox) confineWire(wire []byte, m proto.Message) (confined []byte, found bool) {
	if (proto.UnmarshalOptions{RecursionLimit: 200}).Unmarshal(wire, m) != nil {
		return malformed, true
	}
	found = s.confine(m.ProtoReflect())
	return must(proto.Marshal(m)), found
}

func (s sandbox) confineAny(packed *anypb.Any) (found bool) {
	if !strings.HasSuffix(packed.TypeUrl, ".TypedStruct") {
		if typ, err := protoregistry.GlobalTypes.FindMessageByURL(packed.TypeUrl); err == nil { // else nothing can read it
			packed.Value, found = s.confineWire(packed.Value, typ.New().Interface())
		}
		return found
	}
	wrapper := new(xdstypev3.TypedStruct) // both kinds are encoded alike
	if proto.Unmarshal(packed.Value, wrapper) != nil {
		packed.Value = malformed
		return true
	}
	typ, err := protoregistry.GlobalTypes.FindMessageByURL(wrapper.TypeUrl)
	if err != nil {
		return false
	}
	m := typ.New()
	err = protoyaml.FromStruct(wrapper.Value, m.Interface())
	if found = s.confine(m) || err != nil; found {
		packed.TypeUrl, packed.Value = wrapper.TypeUrl, must(proto.Marshal(m.Interface()))
	}
	return found
}

func TestConfineReachesEveryWrapping(t *testing.T) {
	const (
		logType = "type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog"
		plain   = `{"@type": ` + logType + `, path: /outside/log}`
		wrapped = `{"@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: ` + logType + `, value: {path: /outside/log}}`
	)
	s := newSandbox(t)
	for _, config := range []string{plain, wrapped, `{"@type": type.googleapis.com/google.protobuf.Any, value: ` + wrapped + `}`} {
		wire := encode(new(listenerv3.Listener), "access_log: [{typed_config: "+config+"}]")
		confined, _ := s.confineWire(wire, new(listenerv3.Listener))
		if text := string(confined); strings.Contains(text, "/outside") || !strings.Contains(text, s.dir) {
			t.Errorf("%s became %q", config, text)
		}
	}
}
