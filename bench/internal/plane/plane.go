// Package plane is a control plane that serves a folder of recorded responses byte for byte, over ADS (both variants)
// and SDS. go-control-plane's caches would encode each resource anew, and so could not choose its bytes.
package plane

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"strings"
	"sync"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/xdswire"
	"github.com/hearth/hearth/internal/recording"
	testplane "github.com/hearth/hearth/internal/test/plane"
	"github.com/hearth/hearth/internal/test/testcert"
)

// batch is resources of one type. As with istiod, they have no versions.
type batch struct {
	url       string
	resources []*discoveryv3.Resource
}

func newBatch(r *discoveryv3.DiscoveryResponse) batch {
	b := batch{url: r.GetTypeUrl()}
	for _, body := range r.GetResources() {
		if wrapped := new(discoveryv3.Resource); body.UnmarshalTo(wrapped) == nil {
			b.resources = append(b.resources, wrapped)
			continue
		}
		name, _ := xdswire.Name(body.GetValue())
		b.resources = append(b.resources, &discoveryv3.Resource{Name: string(name), Resource: body})
	}
	return b
}

// server drives the scripted control plane.
type server struct {
	testplane.Plane

	mu            sync.Mutex
	initial       map[string][]*discoveryv3.Resource // by type: what every new stream is given
	subscriptions map[topic]*subscription
	rejected      []string // the NACKs since the last sync
}

// Serve serves the responses in dir on l until commands ends. Of resources with one name, the last stands. A secret that
// dir lacks is generated. Each command is a line:
//
//	load FILE   read a response, then reply with an empty line
//	send FILE   push a loaded response to the streams that are open; there is no reply
//	sync        wait until every response is answered, then reply with the rejections since the last sync, or an empty line
func Serve(l net.Listener, dir string, commands io.Reader, replies io.Writer) error {
	responses, err := recording.ReadResponses(dir)
	if err != nil {
		return err
	}
	s := &server{initial: merge(responses), subscriptions: map[topic]*subscription{}}
	s.OnRequest = s.handle
	defer s.Serve(l, grpc.MaxRecvMsgSize(math.MaxInt32))()

	loaded := map[string]batch{}
	lines := bufio.NewScanner(commands)
	for lines.Scan() {
		switch verb, path, _ := strings.Cut(lines.Text(), " "); verb {
		case "load":
			r, err := recording.ReadResponse(path)
			if err != nil {
				return err
			}
			loaded[path] = newBatch(r)
			fmt.Fprintln(replies)
		case "send":
			s.push(loaded[path])
		case "sync":
			fmt.Fprintln(replies, strings.ReplaceAll(s.sync(), "\n", "; "))
		default:
			return fmt.Errorf("unknown command %q", verb)
		}
	}
	return lines.Err()
}

func merge(responses []*discoveryv3.DiscoveryResponse) map[string][]*discoveryv3.Resource {
	all, places := map[string][]*discoveryv3.Resource{}, map[[2]string]int{}
	for _, r := range responses {
		b := newBatch(r)
		for _, n := range b.resources {
			key := [2]string{b.url, n.GetName()}
			if i, ok := places[key]; ok {
				all[b.url][i] = n
				continue
			}
			places[key], all[b.url] = len(all[b.url]), append(all[b.url], n)
		}
	}
	return all
}

// inventSecret adds a secret that the folder lacks. As in Istio, an authority has "root" in its name.
func (s *server) inventSecret(name string) {
	secrets := s.initial[resource.SecretType]
	if slices.ContainsFunc(secrets, func(r *discoveryv3.Resource) bool { return r.GetName() == name }) {
		return
	}
	cert := testcert.NewCA()
	if !strings.Contains(strings.ToLower(name), "root") {
		cert = cert.Issue("spiffe://cluster.local/ns/bench/sa/bench")
	}
	body, _ := anypb.New(cert.Secret(name)) // the name came in a message, so it encodes
	s.initial[resource.SecretType] = append(secrets, &discoveryv3.Resource{Name: name, Resource: body})
}

func (s *server) push(b batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stream := range s.Streams() {
		if sub := s.subscriptions[topic{stream, b.url}]; sub != nil {
			s.respond(sub, b.resources, sub.wants)
		}
	}
}

func (s *server) sync() (rejected string) {
	s.Await(context.Background(), s.answered)
	s.mu.Lock()
	defer s.mu.Unlock()
	rejected, s.rejected = strings.Join(s.rejected, "\n"), nil
	return rejected
}
