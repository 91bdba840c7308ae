// Package plane is a control plane that serves a folder of recorded responses byte for byte, over ADS (both variants)
// and SDS. go-control-plane's caches would encode each resource anew, and so could not choose its bytes.
package plane

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"strings"
	"sync"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	secretv3 "github.com/envoyproxy/go-control-plane/envoy/service/secret/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/xdswire"
	"github.com/hearth/hearth/internal/test/testcert"
)

type named struct {
	name string
	body *anypb.Any
}

// batch is resources of one type.
type batch struct {
	url       string
	resources []named
}

func newBatch(r *discoveryv3.DiscoveryResponse) batch {
	b := batch{url: r.GetTypeUrl()}
	for _, body := range r.GetResources() {
		name, _ := xdswire.Name(body.GetValue())
		b.resources = append(b.resources, named{string(name), body})
	}
	return b
}

type server struct {
	discoveryv3.UnimplementedAggregatedDiscoveryServiceServer
	secretv3.UnimplementedSecretDiscoveryServiceServer

	mu       sync.Mutex
	initial  map[string][]named // by type: what every new stream is given
	answered sync.Cond
	streams  map[*stream]bool
	rejected string // the latest NACK
}

// Serve serves the responses in dir on l until commands ends. Of resources with one name, the last stands. A secret that
// dir lacks is generated. Each command is a line:
//
//	load FILE   read a response, then reply with an empty line
//	send FILE   push a loaded response to the streams that are open; there is no reply
//	sync        wait until every response is answered, then reply with the latest rejection, or an empty line
func Serve(l net.Listener, dir string, commands io.Reader, replies io.Writer) error {
	responses, err := ReadFolder(dir)
	if err != nil {
		return err
	}
	s := &server{initial: merge(responses), streams: map[*stream]bool{}}
	s.answered.L = &s.mu
	rpc := grpc.NewServer(grpc.MaxRecvMsgSize(math.MaxInt32))
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(rpc, s)
	secretv3.RegisterSecretDiscoveryServiceServer(rpc, s)
	go rpc.Serve(l) //nolint:errcheck // it ends with Stop
	defer rpc.Stop()

	loaded := map[string]batch{}
	lines := bufio.NewScanner(commands)
	for lines.Scan() {
		switch verb, path, _ := strings.Cut(lines.Text(), " "); verb {
		case "load":
			r, err := readFile(path)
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

func merge(responses []*discoveryv3.DiscoveryResponse) map[string][]named {
	all, places := map[string][]named{}, map[[2]string]int{}
	for _, r := range responses {
		b := newBatch(r)
		for _, n := range b.resources {
			key := [2]string{b.url, n.name}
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
	if slices.ContainsFunc(secrets, func(n named) bool { return n.name == name }) {
		return
	}
	cert := testcert.NewCA()
	if !strings.Contains(strings.ToLower(name), "root") {
		cert = cert.Issue("spiffe://cluster.local/ns/bench/sa/bench")
	}
	body, _ := anypb.New(cert.Secret(name)) // the name came in a message, so it encodes
	s.initial[resource.SecretType] = append(secrets, named{name, body})
}

func (s *server) push(b batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for st := range s.streams {
		if sub := st.types[b.url]; sub != nil {
			st.respond(sub, b.url, b.resources, sub.wants)
		}
	}
}

func (s *server) sync() (rejected string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.waiting() {
		s.answered.Wait()
	}
	rejected, s.rejected = s.rejected, ""
	return rejected
}

func (s *server) waiting() bool {
	for st := range s.streams {
		for _, sub := range st.types {
			if sub.unanswered {
				return true
			}
		}
	}
	return false
}
