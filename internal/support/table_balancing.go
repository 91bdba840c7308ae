package support

// balancingRules covers assignments, balancing policies and DNS.
var balancingRules = []rule{}
