// Package xds is an xDS client for resources of any protobuf type, in both variants of the protocol: state of the world
// (SotW) and delta.
//
// Make a [Client] on a gRPC connection, or take a server's, and call [Watch] for each type. The client subscribes, answers
// each response with an ACK or a NACK, and reconnects. Every removal that the protocol can express reaches the watches,
// including those made while the client was disconnected.
//
// Each watch has its own serial queue, so a slow or panicking callback never stops the stream.
package xds
