// Package extauthz is Envoy's ext_authz filters, HTTP and network, which ask a service whether a client may go on.
//
// A service, over gRPC or HTTP, gives a verdict: allowed, denied or failed. Only a failure of the service is subject to
// failure_mode_allow, and nothing that a client sends may pass for one. So a client's bytes are made encodable before
// they are sent, a request that cannot be sent is refused, and a denial whose body is cut short stays a denial.
//
// The edits of a verdict are all checked before the first is made.
package extauthz
