{cluster_name: web, endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8080}}}}]}]}
---
cluster_name: web
policy: {overprovisioning_factor: 120, endpoint_stale_after: 1s, drop_overloads: [{category: shed, drop_percentage: {numerator: 1}}]}
endpoints:
- locality: {region: r, zone: z}
  load_balancing_weight: 2
  lb_endpoints:
  - endpoint: {hostname: a.test, address: {socket_address: {address: "::1", port_value: 8080}}, health_check_config: {port_value: 81}}
    health_status: DEGRADED
    load_balancing_weight: 3
    metadata: {filter_metadata: {envoy.lb: {v: a, list: [1, null]}, envoy.transport_socket_match: {secure: true}}}
- priority: 1
  lb_endpoints: [{endpoint: {address: {pipe: {path: web.sock}}}}, {endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8080}}}}]
---
# rejected
{cluster_name: web, endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: web.test, port_value: 70000}}}}]}]}
