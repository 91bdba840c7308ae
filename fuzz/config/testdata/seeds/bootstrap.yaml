node: {id: fuzz, cluster: fuzz}
dynamic_resources:
  ads_config: {api_type: DELTA_GRPC, grpc_services: [{envoy_grpc: {cluster_name: xds}}]}
  cds_config: {ads: {}}
  lds_config: {ads: {}, initial_fetch_timeout: 0s}
static_resources:
  clusters:
  - name: xds
    load_assignment: {cluster_name: web, endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 18000}}}}]}]}
---
admin: {address: {socket_address: {address: 127.0.0.1, port_value: 9901}}}
node: {id: fuzz, cluster: fuzz, locality: {zone: a}, metadata: {team: edge}}
cluster_manager:
  local_cluster_name: web
  load_stats_config: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: web}}]}
static_resources:
  secrets:
  - {name: identity, tls_certificate: {certificate_chain: {filename: cert.pem}, private_key: {filename: key.pem}}}
  clusters:
  - &base
    name: web
    type: strict_dns
    connect_timeout: {seconds: 1}
    health_checks: {timeout: 1s, interval: 5s, healthy_threshold: 1, unhealthy_threshold: 2, http_health_check: {path: /}}
    load_assignment: {cluster_name: web, endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: web.test, port_value: 8080}}}}]}]}
  - {<<: *base, name: other, lb_policy: MAGLEV}
  listeners:
  - address: {socket_address: {address: 127.0.0.1, port_value: 80}}
    filter_chains:
    - transport_socket:
        name: tls
        typed_config: {"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext, common_tls_context: {tls_certificate_sds_secret_configs: [{name: identity}]}}
      filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: http
          route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: web}}]}]}
          http_filters: [{name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}]
---
{"node": {"id": "fuzz", "cluster": "fuzz"},
 "dynamicResources": {
  "cdsConfig": {"pathConfigSource": {"path": "empty.yaml", "watchedDirectory": {"path": "."}}},
  "ldsConfig": {"apiConfigSource": {"apiType": "GRPC", "rateLimitSettings": {"maxTokens": 5, "fillRate": 2},
   "grpcServices": [{"googleGrpc": {"targetUri": "plane.test:443", "statPrefix": "xds",
    "channelCredentials": {"sslCredentials": {"rootCerts": {"filename": "ca.pem"}}}}}]}}}}
