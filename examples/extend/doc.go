// Package extend shows one of each extension of a cluster, written against Hearth's public packages alone: a policy, a
// health check, a source of hosts, and a client that pools its own connections. docs/extending.md explains them.
package extend
