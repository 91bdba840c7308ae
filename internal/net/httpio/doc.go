// Package httpio is what the codecs of HTTP/1.1 and HTTP/2 have in common, with each other and with their users.
//
// The connection manager sees either codec as a [ServerConn], and the pool sees either as a [ClientConn]. Messages cross
// both contracts in the form of HTTP/1.1, in net/http's types, so that nothing above a codec knows of versions.
//
// Two rules hold throughout. A body ends with io.EOF only if its sender completed it, and a message that is given up
// never looks complete to its receiver. An error says who is at fault, and for a request whether the host may have acted.
package httpio
