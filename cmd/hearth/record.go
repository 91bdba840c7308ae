package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/internal/recording"
	"github.com/hearth/hearth/server"
)

const (
	recordUsage   = "hearth record DIR -c FILE [flags]"
	recordTimeout = 30 * time.Second
)

// record connects as the bootstrap's node, and saves what the control plane sends. It applies none of that.
func record(args []string, stdout, stderr io.Writer) error {
	var dir string
	if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		dir, args = args[0], args[1:]
	}
	f, err := parseFlags(args, io.Discard)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintf(stdout, "Usage:\n  %s\n\nThe flags are the proxy's. --start-timeout bounds the wait (default %v).\n", recordUsage, recordTimeout)
		return err
	case dir == "":
		return errors.New("usage: " + recordUsage)
	case err != nil:
		return err
	}
	boot, err := f.bootstrap(f.allowUnknown)
	if err != nil {
		return err
	}
	wildcards, err := wildcardsOf(boot.Config.GetDynamicResources())
	if err != nil {
		return err
	}
	needs := recording.References(boot.Config)
	keepControlPlane(boot.Config)
	srv, err := server.New(boot, server.Options{Logger: slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: slog.LevelError}))})
	if err != nil {
		return err
	}
	defer srv.Close()
	if err := recording.MakeFolder(dir); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(f.options.StartTimeout, recordTimeout))
	defer cancel()
	if err := srv.Start(ctx); err != nil {
		return err
	}
	r, err := recording.Record(ctx, srv.XDS(), wildcards, needs)
	if err != nil {
		return err
	}
	if len(r.Resources) == 0 {
		return errors.New("the control plane has nothing for this node")
	}
	files, err := r.Write(dir)
	if err == nil {
		fmt.Fprintln(stdout, strings.Join(append(files, r.Notes...), "\n"))
	}
	return err
}

// wildcardsOf lists the types of which the node asks for everything.
func wildcardsOf(dynamic *bootstrapv3.Bootstrap_DynamicResources) (types []*xdstype.Type, err error) {
	if dynamic.GetAdsConfig() == nil || dynamic.GetCdsResourcesLocator()+dynamic.GetLdsResourcesLocator() != "" {
		return nil, errors.New("dynamic_resources: a recording needs ads_config, and no resource locator")
	}
	add := func(t *xdstype.Type, field string, source *corev3.ConfigSource) {
		switch {
		case source.GetAds() != nil:
			types = append(types, t)
		case source != nil:
			err = errors.Join(err, fmt.Errorf("dynamic_resources.%s: only what comes over ADS can be recorded", field))
		}
	}
	add(xdstype.Cluster, "cds_config", dynamic.GetCdsConfig())
	add(xdstype.Listener, "lds_config", dynamic.GetLdsConfig())
	return types, err
}

// keepControlPlane strips a bootstrap of all but the way to its control plane, so that nothing else is bound, dialled or told.
func keepControlPlane(boot *bootstrapv3.Bootstrap) {
	ads, static := boot.GetDynamicResources().GetAdsConfig(), boot.GetStaticResources()
	var clusters []*clusterv3.Cluster
	var keepNamed recording.Visitor
	keepNamed = func(_ protoreflect.Name, m proto.Message) bool {
		service, ok := m.(*corev3.GrpcService_EnvoyGrpc)
		for _, c := range static.GetClusters() {
			if ok && c.GetName() == service.GetClusterName() && !slices.Contains(clusters, c) {
				clusters = append(clusters, c)
				recording.Walk(c, keepNamed) // its certificates may come from another
			}
		}
		return false
	}
	recording.Walk(ads, keepNamed)
	*boot = bootstrapv3.Bootstrap{
		Node: boot.GetNode(), TypedDnsResolverConfig: boot.GetTypedDnsResolverConfig(),
		StaticResources:  &bootstrapv3.Bootstrap_StaticResources{Clusters: clusters, Secrets: static.GetSecrets()},
		DynamicResources: &bootstrapv3.Bootstrap_DynamicResources{AdsConfig: ads},
	}
}
