package proxy

import (
	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/internal/router"
	"github.com/hearth/hearth/proxy/internal/tcpproxy"
)

// Fields judges tcp_proxy, the HTTP connection manager and route tables, as this package implements them.
var Fields = &config.Fields{Include: []*config.Fields{router.Fields, tcpproxy.Fields}}
