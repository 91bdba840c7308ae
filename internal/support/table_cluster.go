package support

// clusterRules covers clusters, their limits and outlier detection.
var clusterRules = []rule{}

// clusterExtensions lists the upstream filters that may be left out.
var clusterExtensions = []extension{}
