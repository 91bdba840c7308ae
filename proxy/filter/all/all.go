// Package all lists every filter that Hearth has. Importing it links them all, with their libraries; a program that
// needs only some imports their packages.
package all

import (
	"github.com/hearth/hearth/lds/proxyprotocol"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/healthcheck"
)

// Filters returns the HTTP, network and listener filters, for proxy.Options.
func Filters() []filter.Definition {
	return []filter.Definition{
		healthcheck.Definition(),
		{TypeURLs: []string{proxyprotocol.TypeURL}, Fields: proxyprotocol.Fields, Network: proxyprotocol.Factory()},
	}
}
