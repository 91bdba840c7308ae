static_resources:
  clusters:
    - name: web
      outlier_detection: {consecutive_5xx: 3, max_ejection_percent: 50}
      load_assignment:
        cluster_name: web
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8001}}}
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8002}}}
