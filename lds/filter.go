package lds

import (
	"context"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
)

// Factory builds a network filter, unless it comes from [ListenerFilter] or [AccessLog]. An error, a panic, a rejection through fc.Report or 5 s without returning rejects the
// listener, whose last good version goes on serving. Wait for anything slow with [FilterContext.Await]. Factories may
// run concurrently. An update that leaves a filter chain unchanged keeps its filters, unless the rest of the listener changed.
//
// If the filter's configuration came in a TypedStruct and its type is linked into the program, config holds that type.
// If it is not linked, config holds the TypedStruct.
type Factory func(fc *FilterContext, config *anypb.Any) (Filter, error)

// Filter serves one connection, on a goroutine of its own. The connection is closed when the chain's first filter
// returns. When the drain time is over or the server closes, the connection is closed and ctx ends; the filter must
// then return. A panic loses only this connection.
type Filter func(ctx context.Context, conn *Conn)

// Report is where a filter notes all that is wrong with its configuration, and all that has no effect in it.
type Report = config.Report

// Inspector is a listener filter. It runs before the filter chain is chosen, within listener_filters_timeout, and may
// read from the connection and set its Source, OriginalDst, ServerName, Protocols, Metadata and FilterState. An error or
// a panic closes the connection. Return the error of a read or of [Conn.Peek] as it is, so that a timeout counts as one.
type Inspector func(conn *Conn) error

// ListenerFilter returns the [Factory] for a type that stands in listener_filters.
func ListenerFilter(build func(fc *FilterContext, config *anypb.Any) (Inspector, error)) Factory {
	return func(fc *FilterContext, config *anypb.Any) (_ Filter, err error) {
		fc.role = listenerFilter
		fc.inspector, err = build(fc, config)
		return placeholder(fc.inspector != nil), err
	}
}
