package sim

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

// replyLimit is how long a peer's listener may take over a request.
const replyLimit = 5 * time.Second

// outside is the directory with a peer's sockets: one for its admin pages, and one for each port of a script. Unlike ports, they
// cannot clash with those of another process.
type outside struct{ dir string }

const adminSocket = "admin"

func (o outside) path(socket string) string { return filepath.Join(o.dir, socket) }

// errRefused says that nothing accepts at a socket.
var errRefused = errors.New("cannot connect")

func (o outside) get(ctx context.Context, socket, url string) (*http.Response, []byte, error) {
	transport := &http.Transport{
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true}, // the certificate is only read
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "unix", o.path(socket))
			if err != nil {
				return nil, fmt.Errorf("%w: %w", errRefused, err)
			}
			return conn, nil
		},
	}
	response, err := transport.RoundTrip(must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil)))
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return response, body, err
}

// reply returns what a client of a port is told, in plaintext or else over TLS. It is empty if the port refuses.
func (o outside) reply(ctx context.Context, port string) string {
	ctx, cancel := context.WithTimeout(ctx, replyLimit)
	defer cancel()
	for _, url := range []string{"http://localhost/", "https://localhost/"} {
		response, body, err := o.get(ctx, port, url)
		if errors.Is(err, errRefused) {
			return ""
		}
		if err != nil {
			continue
		}
		var table, secret string
		if response.StatusCode == http.StatusOK {
			table = string(body)
		}
		if response.TLS != nil {
			for _, name := range response.TLS.PeerCertificates[0].DNSNames {
				secret += name
			}
		}
		return greeting(response.Header.Get("Server"), table, secret)
	}
	return nothing
}

// dumpedCluster is an entry of /config_dump. The pages are read as plain JSON, since a peer's may hold types that are not linked here.
type dumpedCluster struct {
	Cluster struct {
		Name     string
		Metadata struct {
			Filters struct{ Sim struct{ Tag string } } `json:"filter_metadata"`
		}
	}
}

type configDump struct {
	Configs []struct {
		Active  []dumpedCluster `json:"dynamic_active_clusters"`
		Warming []dumpedCluster `json:"dynamic_warming_clusters"`
	}
}

type clustersPage struct {
	Clusters []struct {
		Name  string
		Hosts []struct {
			Address struct {
				Socket struct{ Address string } `json:"socket_address"`
			}
		} `json:"host_statuses"`
	} `json:"cluster_statuses"`
}

func readPage[T configDump | clustersPage](ctx context.Context, o outside, path string) (page T, err error) {
	_, body, err := o.get(ctx, adminSocket, "http://localhost"+path)
	if err == nil {
		err = json.Unmarshal(body, &page)
	}
	if err != nil {
		return page, fmt.Errorf("%s: %w", path, err)
	}
	return page, nil
}

func (o outside) observeClusters(ctx context.Context, got sights) error {
	dump, err := readPage[configDump](ctx, o, "/config_dump")
	if err != nil {
		return err
	}
	for _, section := range dump.Configs {
		for _, c := range section.Active {
			got[activeCluster(c.Cluster.Name)] = c.Cluster.Metadata.Filters.Sim.Tag
		}
		for _, c := range section.Warming {
			got[warmingCluster(c.Cluster.Name)] = present
		}
	}
	page, err := readPage[clustersPage](ctx, o, "/clusters?format=json")
	for _, c := range page.Clusters {
		var ids []rune
		for _, h := range c.Hosts {
			if address := h.Address.Socket.Address; address != "" {
				ids = append(ids, rune(address[len(address)-1]))
			}
		}
		got[hostsOf(c.Name)] = sortedHosts(ids)
	}
	return err
}

func (p *plane) observeStream(got sights) {
	for typ, t := range p.topics() {
		got[subscription(key{typ: typ})] = present
		for name := range t.Names {
			got[subscription(key{typ, name})] = present
		}
		if len(t.sent) > 0 {
			got[answerTo(typ)] = t.sent[len(t.sent)-1].answer()
		}
	}
}

func (r *response) answer() string {
	switch {
	case !r.answered:
		return ""
	case r.nack == "":
		return acked
	}
	for name, value := range r.resources {
		if value.refused() && !regexp.MustCompile(`\b`+name+`\b`).MatchString(r.nack) {
			return "NACK that omits " + name + ": " + r.nack
		}
	}
	if slices.ContainsFunc(slices.Collect(maps.Values(r.resources)), spec.refused) {
		return nacked
	}
	return "NACK: " + r.nack
}

// observe looks at a peer's stream, admin pages and ports.
func (r *peerRun) observe(ctx context.Context) (sights, error) {
	got := sights{readiness: starting}
	r.observeStream(got)
	response, _, err := r.outside.get(ctx, adminSocket, "http://localhost/ready")
	if err != nil {
		return nil, fmt.Errorf("/ready: %w", err)
	}
	if response.StatusCode == http.StatusOK {
		got[readiness] = live
	}
	if r.current.op == "dump" {
		_, page, err := r.outside.get(ctx, adminSocket, "http://localhost/init_dump")
		if err != nil {
			return nil, fmt.Errorf("/init_dump: %w", err)
		}
		got[omitted] = r.model.omittedFrom(string(page))
	}
	for _, list := range ports {
		for _, port := range list {
			got[replyAt(port)] = r.outside.reply(ctx, port)
		}
	}
	return got, r.outside.observeClusters(ctx, got)
}
