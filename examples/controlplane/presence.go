package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/boltstore"
	"github.com/hearth/hearth/presence/etcdstore"
	"github.com/hearth/hearth/presence/pgstore"
)

// describe reads a node's kind and parent from its metadata.
func describe(node *corev3.Node) (kind, parent string) {
	fields := node.GetMetadata().GetFields()
	return cmp.Or(fields["kind"].GetStringValue(), "Dataplane"), fields["parent"].GetStringValue()
}

// instanceName tells apart instances on one host by their xDS address.
func instanceName(addr net.Addr) string {
	host, _ := os.Hostname()
	return host + "/" + addr.String()
}

// openStore opens the store that the flags name, and returns what closes it.
func openStore(ctx context.Context, cfg options) (presence.Store, func(), error) {
	if cfg.postgres != "" {
		store, err := pgstore.Open(ctx, cfg.postgres, pgstore.Options{Lease: cfg.lease})
		if err != nil {
			return nil, nil, fmt.Errorf("--presence-postgres: %w", err)
		}
		return store, func() { _ = store.Close() }, nil
	}
	if cfg.etcd != "" {
		var endpoints []string
		for endpoint := range strings.SplitSeq(cfg.etcd, ",") {
			endpoint = strings.TrimSpace(endpoint)
			if _, _, err := net.SplitHostPort(strings.TrimPrefix(endpoint, "http://")); err != nil {
				return nil, nil, fmt.Errorf("--presence-etcd: %q is not HOST:PORT", endpoint)
			}
			endpoints = append(endpoints, endpoint)
		}
		store, err := etcdstore.Open(clientv3.Config{Endpoints: endpoints}, etcdstore.Options{Lease: cfg.lease})
		if err != nil {
			return nil, nil, err
		}
		return store, func() { _ = store.Close() }, nil
	}

	path, remove := cfg.db, func() {}
	if path == "" {
		dir, err := os.MkdirTemp("", "controlplane-")
		if err != nil {
			return nil, nil, err
		}
		path, remove = filepath.Join(dir, "presence.db"), func() { _ = os.RemoveAll(dir) }
	}
	store, err := boltstore.Open(path)
	if err != nil {
		remove()
		return nil, nil, err
	}
	return store, func() { _ = store.Close(); remove() }, nil
}
