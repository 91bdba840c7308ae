name: web
address: {socket_address: {address: 127.0.0.1, port_value: 80}}
filter_chains:
- filters:
  - name: http
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
      stat_prefix: http
      rds: {route_config_name: web, config_source: {ads: {}}}
      http_filters: [{name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}]
---
name: web
address: {socket_address: {address: 127.0.0.1, port_value: 80}}
listener_filters_timeout: 0.01s
continue_on_listener_filters_timeout: true
listener_filters:
- {name: tls, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector}}
- {name: http, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.listener.http_inspector.v3.HttpInspector}}
filter_chains:
- filter_chain_match: {server_names: ["*.test"], transport_protocol: tls, prefix_ranges: [{address_prefix: 127.0.0.0, prefix_len: 8}]}
  transport_socket:
    name: tls
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
      require_client_certificate: true
      common_tls_context: {tls_certificates: [{certificate_chain: {filename: cert.pem}, private_key: {filename: key.pem}}], validation_context: {trusted_ca: {filename: ca.pem}}}
  filters: [{name: tcp, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy, stat_prefix: tcp, cluster: web}}]
default_filter_chain:
  filters:
  - name: tcp
    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy, stat_prefix: tcp, idle_timeout: 1s, weighted_clusters: {clusters: [{name: web, weight: 2}]}}
---
name: web
address: {socket_address: {address: 127.0.0.1, port_value: 80}}
additional_addresses: [{address: {pipe: {path: web.sock}}}]
filter_chains:
- filters:
  - name: http
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
      stat_prefix: http
      use_remote_address: true
      xff_num_trusted_hops: 1
      normalize_path: true
      request_timeout: 1s
      upgrade_configs: [{upgrade_type: websocket}]
      access_log:
      - name: file
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog
          path: access.log
          log_format: {text_format_source: {inline_string: "%START_TIME(%s)% %REQ(:PATH):8% %RESPONSE_CODE% %UPSTREAM_HOST%\n"}}
      route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: web}}]}]}
      http_filters: [{name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}]
---
name: web
address: {socket_address: {address: 127.0.0.1, port_value: 80}}
filter_chains:
- filters:
  - name: tcp
    typed_config:
      "@type": type.googleapis.com/xds.type.v3.TypedStruct
      type_url: type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
      value: {stat_prefix: tcp, cluster: web}
---
# closes
name: web
address: {socket_address: {address: 127.0.0.1, port_value: 80}}
filter_chains: [{filters: [{name: other, typed_config: {"@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: type.googleapis.com/acme.Filter}}]}]
