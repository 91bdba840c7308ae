package support

// proxyRules covers tcp_proxy, the HTTP connection manager, routes and access logs.
var proxyRules = []rule{}

// proxyExtensions lists the HTTP filters that may be left out.
var proxyExtensions = []extension{}
