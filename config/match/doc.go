// Package match is the one set of Envoy's matchers: of strings, headers, query parameters, metadata and filter state.
//
// Each is compiled by a New function, whose report stands at the matcher's message. A matcher that was rejected matches
// nothing. A compiled matcher does not change, suits any goroutine, and does not allocate for ASCII input in its usual case.
package match
