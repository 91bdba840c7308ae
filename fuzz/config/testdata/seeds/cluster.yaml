name: web
type: EDS
eds_cluster_config: {eds_config: {ads: {}}}
transport_socket_matches:
- name: secure
  match: {secure: true}
  transport_socket:
    name: tls
    typed_config: {"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext, common_tls_context: {tls_certificate_sds_secret_configs: [{name: web, sds_config: {ads: {}}}]}}
---
name: web
type: STRICT_DNS
dns_refresh_rate: 1s
dns_lookup_family: V4_PREFERRED
lb_policy: RING_HASH
ring_hash_lb_config: {minimum_ring_size: 16}
health_checks: [{timeout: 1s, interval: 1s, healthy_threshold: 1, unhealthy_threshold: 2, http_health_check: {path: /, expected_statuses: [{start: 200, end: 300}]}}]
outlier_detection: {consecutive_5xx: 1, interval: 1s, base_ejection_time: 1s}
load_assignment: {cluster_name: web, endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: web.test, port_value: 8080}}}}]}]}
---
name: web
lb_policy: LEAST_REQUEST
least_request_lb_config: {choice_count: 3, slow_start_config: {slow_start_window: 10s}}
common_lb_config: {healthy_panic_threshold: {value: 20}}
circuit_breakers: {thresholds: [{max_connections: 1, max_pending_requests: 1, retry_budget: {budget_percent: {value: 20}}}]}
typed_extension_protocol_options:
  envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
    "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
    common_http_protocol_options: {idle_timeout: 1s}
    explicit_http_config: {http2_protocol_options: {max_concurrent_streams: 2}}
load_assignment: {cluster_name: web, endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8080}}}}]}]}
---
name: web
transport_socket:
  name: tls
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
    sni: web.test
    common_tls_context:
      alpn_protocols: [h2]
      tls_params: {tls_minimum_protocol_version: TLSv1_2}
      tls_certificates: [{certificate_chain: {filename: cert.pem}, private_key: {filename: key.pem}}]
      validation_context: {trusted_ca: {filename: ca.pem}, match_typed_subject_alt_names: [{san_type: DNS, matcher: {suffix: .test}}]}
load_assignment: {cluster_name: web, endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8080}}}}]}]}
---
name: web
type: EDS
eds_cluster_config: {service_name: other, eds_config: {path_config_source: {path: empty.yaml}}}
lb_subset_config: {fallback_policy: DEFAULT_SUBSET, default_subset: {v: a}, subset_selectors: [{keys: [v]}]}
---
name: web
lb_policy: CLUSTER_PROVIDED
cluster_type: {name: aggregate, typed_config: {"@type": type.googleapis.com/envoy.extensions.clusters.aggregate.v3.ClusterConfig, clusters: [other, web]}}
---
{name: web, type: ORIGINAL_DST, lb_policy: CLUSTER_PROVIDED, cleanup_interval: 1s, original_dst_lb_config: {use_http_header: true}}
---
# rejected
{name: web, connect_timeout: -1s}
---
# closes
name: web
type: EDS
eds_cluster_config: {eds_config: {ads: {}}}
transport_socket: {name: other, typed_config: {"@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: type.googleapis.com/acme.Socket}}
