package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	filev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/recording"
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
	return recording.Walk(m.Interface(), func(_ protoreflect.Name, m proto.Message) bool {
		if unread, ok := m.(*anypb.Any); ok {
			return spoil(unread)
		}
		return s.confineFields(m.ProtoReflect())
	})
}

func (s sandbox) confineFields(m protoreflect.Message) (found bool) {
	for field, v := range m.Range {
		name, isPath := pathFields[field.FullName()]
		if !isPath {
			continue
		}
		if base := filepath.Base(v.String()); s.files[base] != "" && name == "missing" {
			name = base
		}
		m.Set(field, protoreflect.ValueOfString(filepath.Join(s.dir, name)))
		found = true
	}
	return found
}

// spoil replaces what a server might read in part, although the walk could not. Nothing can read a type that is not linked.
func spoil(unread *anypb.Any) bool {
	_, err := protoregistry.GlobalTypes.FindMessageByName(config.TypeName(unread))
	if err == nil {
		unread.Value = malformed
	}
	return err == nil
}

// confineWire is confine for an encoding of m's type. What cannot be read cannot be confined, so it is replaced.
func (s sandbox) confineWire(wire []byte, m proto.Message) (confined []byte, found bool) {
	if (proto.UnmarshalOptions{RecursionLimit: 200}).Unmarshal(wire, m) != nil {
		return malformed, true
	}
	found = s.confine(m.ProtoReflect())
	return must(proto.Marshal(m)), found
}

func TestConfineReachesEveryWrapping(t *testing.T) {
	const (
		logType = "type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog"
		plain   = `{"@type": ` + logType + `, path: /outside/log}`
		wrapped = `{"@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: ` + logType + `, value: {path: /outside/log}}`
	)
	s := newSandbox(t)
	for _, typed := range []string{plain, wrapped, `{"@type": type.googleapis.com/google.protobuf.Any, value: ` + wrapped + `}`} {
		wire := encode(new(listenerv3.Listener), "access_log: [{typed_config: "+typed+"}]")
		confined, _ := s.confineWire(wire, new(listenerv3.Listener))
		if text := string(confined); strings.Contains(text, "/outside") || !strings.Contains(text, s.dir) {
			t.Errorf("%s became %q", typed, text)
		}
	}
}

func TestConfineSpoilsWhatItCannotRead(t *testing.T) {
	log := must(anypb.New(&filev3.FileAccessLog{Path: "/outside/log"}))
	deep := proto.CloneOf(log)
	for range 40 {
		deep = must(anypb.New(deep))
	}
	log.Value = append(log.Value, malformed...)
	for _, typed := range []*anypb.Any{log, deep} {
		newSandbox(t).confine(typed.ProtoReflect())
		if strings.Contains(string(typed.GetValue()), "/outside") {
			t.Errorf("the path is still in %q", typed.GetValue())
		}
	}
}
