// Package expr evaluates CEL over Envoy's attributes of a request or connection, such as request.path and
// connection.uri_san_peer_certificate. It is the only package that links CEL.
//
// As in Envoy, an expression is not type-checked and has no comprehensions, so its cost is bounded by its size and that of
// the values that it reads. Reading an attribute or header that has no value is an error at run time, and an expression that
// ends in an error does not hold.
//
// An attribute or function that Hearth lacks is reported when the expression is compiled. Left to run time, it would make a
// rule that denies quietly match nothing.
package expr
