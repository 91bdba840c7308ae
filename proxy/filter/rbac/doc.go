// Package rbac is Envoy's role-based access control, as an HTTP filter and as a network filter.
//
// Both have up to two engines. The shadow engine only counts and leaves metadata; the enforced one then decides. An engine
// is either rules, whose policies are tried in the order of their names, or an xDS matcher. What no action of a matcher
// allows is denied.
//
// The network filter decides when the connection is accepted, where Envoy waits for the client's first bytes. So a client that is
// denied never reaches a host, not even one that would speak first.
package rbac
