{name: web, virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: web}}]}]}
---
name: web
response_headers_to_add: [{header: {key: x-host, value: "%UPSTREAM_HOST%"}, append_action: OVERWRITE_IF_EXISTS_OR_ADD}]
virtual_hosts:
- name: all
  domains: ["127.0.*", "*.test"]
  request_headers_to_remove: [x-secret]
  routes:
  - match:
      safe_regex: {regex: "/api/[a-z]+"}
      headers: [{name: ":method", string_match: {exact: GET}}]
      query_parameters: [{name: id, present_match: true}]
    route:
      weighted_clusters: {clusters: [{name: web, weight: 9}, {name: other, weight: 1}]}
      regex_rewrite: {pattern: {regex: "^/api/(.*)"}, substitution: '/\1'}
      host_rewrite_literal: web.test
      timeout: 1s
      retry_policy: {retry_on: "5xx,retriable-status-codes", retriable_status_codes: [200], num_retries: 2, per_try_timeout: 0.01s}
      hash_policy: [{cookie: {name: c, ttl: 1s}}, {query_parameter: {name: id}}]
      request_mirror_policies: [{cluster: web}]
---
{name: web, virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /api}, redirect: {https_redirect: true, port_redirect: 443, prefix_rewrite: /v2, strip_query: true}}]}]}
---
{name: web, virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {path_separated_prefix: /api}, direct_response: {status: 200, body: {filename: ca.pem}}}]}]}
---
# rejected
{name: web, virtual_hosts: [{name: all, domains: [twice.test, twice.test]}]}
---
# closes
{name: web, virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster_specifier_plugin: other}}]}]}
