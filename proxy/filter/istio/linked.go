package istio

// istiod puts this filter in every HTTP chain. It has no effect, but a dump can show its settings only if its type is linked.
import _ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/grpc_stats/v3" // for /config_dump
