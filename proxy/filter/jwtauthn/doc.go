// Package jwtauthn is Envoy's jwt_authn filter, which verifies JSON Web Tokens.
//
// A rule or a route chooses a requirement. That is a tree, whose leaves name providers. A provider says where its tokens
// are, what they must claim, which keys sign them, and what the request learns from a good one.
//
// These hold throughout:
//
//   - Every token in a provider's locations must be good, since a backend may read any of them.
//   - A header that a provider fills is first taken off every request, whether or not a token is required.
//   - A token's claims are judged anew for each request. Only its parsing and its signature are cached, and the signature
//     only for as long as the key set that verified it is in use.
//   - A key set that has expired is not used.
package jwtauthn
