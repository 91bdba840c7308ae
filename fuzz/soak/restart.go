package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"time"
)

// restartClients is how many clients open one connection after another while the proxies change places.
const restartClients = 8

// restarts replaces a proxy with a new process on the same port, again and again, under traffic. No connection may be
// refused or reset. It returns what it has done, on one line.
func restarts(ctx context.Context, binary, dir string, duration time.Duration) (summary string, err error) {
	r := newRig("restart", "", dir)
	r.issueCertificates()
	if err := r.addBackend(); err != nil {
		return "", err
	}
	defer r.backends[0].server.Close()
	address, err := freeAddress()
	if err != nil {
		return "", err
	}
	start := func(n int) (*proxy, error) {
		p, prefix := new(proxy), filepath.Join(dir, fmt.Sprint("restart-", n))
		return p, p.start(ctx, binary, prefix, sharedPortBootstrap(prefix+"-admin", address.Port, r.backends[0].ports.Plain))
	}
	serving, err := start(0)
	defer func() { err = errors.Join(err, serving.stop()) }()
	if err != nil {
		return "", err
	}

	flowing, endTraffic := context.WithCancel(ctx)
	var traffic sync.WaitGroup
	for range restartClients {
		traffic.Go(func() { connectRepeatedly(flowing, address.String(), &r.record) })
	}
	timed, cancel := context.WithTimeout(ctx, duration)
	defer cancel()
	replaced := 0
	for err == nil && pause(timed, 2*time.Second) {
		old := serving
		replaced++
		serving, err = start(replaced)
		err = errors.Join(err, old.stop())
	}
	endTraffic()
	traffic.Wait()
	summary = fmt.Sprintf("restarts on a shared port: %d, with %d connections, of which %d failed", replaced, r.counts["connections"], r.failed)
	return summary, errors.Join(err, errors.Join(r.failures...))
}

// connectRepeatedly sends one request on each connection, at once.
func connectRepeatedly(ctx context.Context, address string, record *record) {
	for pause(ctx, time.Millisecond) {
		record.count("connections")
		conn, err := dial(address, nil)
		if err == nil {
			err = errors.Join(conn.SetDeadline(time.Now().Add(patience)), echo(http1(conn)), conn.Close())
		}
		if err != nil {
			record.fail(fmt.Errorf("%s restart: %w", time.Now().Format("15:04:05.000"), err))
		}
	}
}

func freeAddress() (*net.TCPAddr, error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return ln.Addr().(*net.TCPAddr), ln.Close()
}

func sharedPortBootstrap(adminSocket string, port, backend int) string {
	return fmt.Sprintf(`
admin: {address: {pipe: {path: %[1]q}}}
static_resources:
  listeners:
  - name: http
    address: {socket_address: {address: 127.0.0.1, port_value: %[2]d}}
    enable_reuse_port: true
    filter_chains: [{filters: [{name: http, typed_config: {
      "@type": %[4]sfilters.network.http_connection_manager.v3.HttpConnectionManager, stat_prefix: http,
      route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: web}}]}]},
      http_filters: [{name: router, typed_config: {"@type": %[4]sfilters.http.router.v3.Router}}]}}]}]
  clusters:
  - name: web
    load_assignment: {cluster_name: web, endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: %[3]d}}}}]}]}
`, adminSocket, port, backend, extensions)
}
