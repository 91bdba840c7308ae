static_resources:
  listeners:
  - name: front
    address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
    filter_chains:
    - filters:
      - name: switchboard
        typed_config:
          "@type": type.googleapis.com/google.protobuf.Struct
          value: {web: web-v1}
  clusters:
  - name: web-v1
    load_assignment:
      cluster_name: web-v1
      endpoints:
      - lb_endpoints:
        - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8080}}}
