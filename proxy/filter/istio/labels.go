package istio

import (
	"cmp"
	"io"
	"slices"
	"strconv"
	"strings"
	"unique"

	"github.com/hearth/hearth/identity"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/proxy/stream"
)

const (
	passthrough, blackHole = "PassthroughCluster", "BlackHoleCluster"
	unknown, overflow      = "unknown", "overflow"
)

// The standard labels, in Istio's order.
var (
	peerLabels = strings.Fields(`reporter source_workload source_canonical_service source_canonical_revision source_workload_namespace
		source_principal source_app source_version source_cluster destination_workload destination_workload_namespace destination_principal
		destination_app destination_version destination_service destination_canonical_service destination_canonical_revision
		destination_service_name destination_service_namespace destination_cluster`)
	tcpLabels     = slices.Concat(peerLabels, strings.Fields("request_protocol response_flags connection_security_policy"))
	requestLabels = slices.Concat(peerLabels, strings.Fields("request_protocol response_code grpc_response_status response_flags connection_security_policy"))
)

// role is where the proxy stands in the traffic that it reports.
type role uint8

const (
	client role = iota
	server
	waypoint
)

// traits is all that the labels of a request or connection depend on. It is cheap to fill in and to compare, and labels are
// spelled only for traits that are new.
type traits struct {
	// Peers choose these.
	source, destination unique.Handle[workload] // from their metadata; either may be zero
	principal           string                  // of the other end
	authority           string                  // only if it names the service
	dimensions          string                  // the values of the overrides' expressions, each followed by NUL

	overflowed   bool // those have been left out
	ownPrincipal string
	endpoint     string // istiod's note on the host, if that sent no metadata
	service      service
	protocol     string
	flags        string
	status       int
	grpcStatus   int // or -1
}

type service struct{ host, name, namespace string }

// observe fills in all but the protocol and the statuses. The connection to the host may be nil.
func (r *reporter) observe(info *stream.Info, host io.Closer) traits {
	t := traits{service: serviceOf(info), flags: info.FlagText(), dimensions: r.dimensions(info), grpcStatus: -1}
	if r.hostFallback && t.service.host == "" && info.Request != nil {
		t.authority = info.Request.Host
	}
	if r.role != client {
		names := info.Peer.Names()
		t.source, t.principal, t.ownPrincipal = workloadIn(info, downstreamPeer), first(names.URIs), first(names.LocalURIs)
	} else if state := tlsconf.StateOf(host); state != nil && len(state.PeerCertificates) > 0 {
		t.principal = first(identity.URIs(state.PeerCertificates[0]))
		if own := tlsconf.OwnCertificate(host); own != nil {
			t.ownPrincipal = first(identity.URIs(own))
		}
	}
	if r.role != server {
		t.destination = workloadIn(info, upstreamPeer)
		if t.destination == noWorkload && info.Host != nil {
			t.endpoint = info.Host.Metadata("istio").GetFields()["workload"].GetStringValue()
		}
	}
	return t
}

var noWorkload unique.Handle[workload]

func workloadIn(info *stream.Info, key string) unique.Handle[workload] {
	if p, ok := info.FilterState(key).(*peer); ok {
		return p.workload
	}
	return noWorkload
}

func first(list []string) string {
	if len(list) == 0 {
		return ""
	}
	return list[0]
}

func serviceOf(info *stream.Info) service {
	switch {
	case info.Route != nil && info.Route.Name == "block_all":
		return service{name: blackHole}
	case info.Route != nil && info.Route.Name == "allow_any":
		return service{name: passthrough}
	case info.Cluster == nil:
		return service{}
	}
	// Under cluster_header a client chooses the name, so the prefix alone would not bound the label.
	if name := info.Cluster.Name(); name == blackHole || name == passthrough || strings.HasPrefix(name, "Inbound"+passthrough) && info.Cluster.Exists() {
		return service{name: name}
	}
	services := ofCluster(info.Cluster)["services"].GetListValue().GetValues()
	if len(services) == 0 {
		return service{}
	}
	fields := services[0].GetStructValue().GetFields()
	host := fields["host"].GetStringValue()
	short, _, _ := strings.Cut(host, ".")
	return service{host, cmp.Or(fields["name"].GetStringValue(), short), fields["namespace"].GetStringValue()}
}

// withoutPeers returns the traits without what peers choose.
func (t traits) withoutPeers() traits {
	t.source, t.destination, t.principal, t.dimensions, t.overflowed = noWorkload, noWorkload, "", "", true
	if t.authority != "" {
		t.authority = overflow
	}
	return t
}

// named returns the workload of a peer. The namespace in its certificate counts before the one that it claims.
func (t *traits) named(h unique.Handle[workload], principal, endpoint string) (w workload) {
	switch {
	case h != noWorkload:
		w = h.Value()
	case endpoint != "":
		w = endpointWorkload(endpoint)
	case t.overflowed:
		w.name = overflow
	}
	if _, rest, ok := strings.Cut(principal, "/ns/"); ok {
		w.namespace, _, _ = strings.Cut(rest, "/")
	}
	return w
}

// labels spells the standard labels.
func (r *reporter) labels(t *traits) map[string]string {
	labels := map[string]string{
		"reporter": "source", "request_protocol": t.protocol, "response_code": strconv.Itoa(t.status), "response_flags": cmp.Or(t.flags, "-"),
		"connection_security_policy": unknown,
	}
	if t.grpcStatus >= 0 {
		labels["grpc_response_status"] = strconv.Itoa(t.grpcStatus)
	}
	source, destination, fallback := r.self, r.self, unknown
	sourcePrincipal, destinationPrincipal := t.principal, t.ownPrincipal
	if r.role == client {
		destination = t.named(t.destination, t.principal, t.endpoint)
		sourcePrincipal, destinationPrincipal = t.ownPrincipal, t.principal
	} else {
		source = t.named(t.source, t.principal, "")
		if r.role == waypoint {
			destination = t.named(t.destination, "", t.endpoint)
		}
		fallback = cmp.Or(destination.service, unknown)
		labels["reporter"] = [...]string{server: "destination", waypoint: "waypoint"}[r.role]
		if t.principal != "" && t.ownPrincipal != "" {
			labels["connection_security_policy"] = "mutual_tls"
		} else if !t.overflowed {
			labels["connection_security_policy"] = "none"
		}
	}
	addWorkload(labels, "source_", source, sourcePrincipal)
	addWorkload(labels, "destination_", destination, destinationPrincipal)
	labels["destination_service"] = cmp.Or(t.service.host, t.authority, fallback)
	labels["destination_service_name"] = cmp.Or(t.service.name, t.authority, fallback)
	labels["destination_service_namespace"] = cmp.Or(t.service.namespace, destination.namespace, unknown)
	return labels
}

func addWorkload(labels map[string]string, side string, w workload, principal string) {
	for name, value := range map[string]string{
		"workload": w.name, "workload_namespace": w.namespace, "cluster": w.cluster, "principal": principal,
		"canonical_service": w.service, "canonical_revision": cmp.Or(w.revision, "latest"), "app": w.app, "version": w.version,
	} {
		labels[side+name] = cmp.Or(value, unknown)
	}
}
