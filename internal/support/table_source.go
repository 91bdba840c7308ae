package support

// sourceRules covers configuration sources and gRPC services.
var sourceRules = []rule{}
