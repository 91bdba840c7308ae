static_resources:
  listeners:
  - name: front
    address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
    filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: front
          http_filters:
          - name: tenants
            typed_config: {"@type": type.googleapis.com/google.protobuf.StringValue, value: acme globex}
          - name: router
            typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
          route_config:
            virtual_hosts:
            - name: all
              domains: ["*"]
              routes:
              - match: {prefix: /beta}
                direct_response: {status: 200, body: {inline_string: "beta\n"}}
                typed_per_filter_config:
                  tenants: {"@type": type.googleapis.com/google.protobuf.StringValue, value: globex}
              - match: {prefix: /}
                direct_response: {status: 200, body: {inline_string: "welcome\n"}}
