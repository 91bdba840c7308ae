package admin

import (
	"slices"
	"strings"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Field numbers on the way from a Listener to an inline route table. The encoding is walked, so that no listener is decoded twice.
const (
	listenerChains, listenerDefaultChain = 3, 25
	chainFilters, filterConfig           = 3, 4
	anyType, anyValue                    = 1, 2
	managerRouteConfig                   = 4
)

// withInlineRoutes adds the tables that are written inside the active listeners, as static_route_configs.
func (d Dump) withInlineRoutes() Dump {
	tables := slices.Clone(d.Routes.GetStaticRouteConfigs())
	add := func(listener *anypb.Any, updated *timestamppb.Timestamp) {
		chains := append(fieldsOf(listener.GetValue(), listenerChains), fieldsOf(listener.GetValue(), listenerDefaultChain)...)
		for _, chain := range chains {
			for _, filter := range fieldsOf(chain, chainFilters) {
				typed := lastOf(filter, filterConfig)
				if !strings.HasSuffix(string(lastOf(typed, anyType)), "/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager") {
					continue
				}
				if table := lastOf(lastOf(typed, anyValue), managerRouteConfig); table != nil {
					tables = append(tables, &adminv3.RoutesConfigDump_StaticRouteConfig{
						RouteConfig: &anypb.Any{TypeUrl: "type.googleapis.com/envoy.config.route.v3.RouteConfiguration", Value: table}, LastUpdated: updated,
					})
				}
			}
		}
	}
	for _, l := range d.Listeners.GetStaticListeners() {
		add(l.GetListener(), l.GetLastUpdated())
	}
	for _, l := range d.Listeners.GetDynamicListeners() {
		add(l.GetActiveState().GetListener(), l.GetActiveState().GetLastUpdated())
	}
	if len(tables) > 0 {
		d.Routes = &adminv3.RoutesConfigDump{StaticRouteConfigs: tables, DynamicRouteConfigs: d.Routes.GetDynamicRouteConfigs()}
	}
	return d
}

// fieldsOf returns the values of a length-delimited field, as far as the encoding is sound.
func fieldsOf(wire []byte, wanted protowire.Number) (values [][]byte) {
	for len(wire) > 0 {
		number, kind, size := protowire.ConsumeField(wire)
		if size < 0 {
			break
		}
		if number == wanted && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(wire)
			value, _ := protowire.ConsumeBytes(wire[tag:])
			values = append(values, value)
		}
		wire = wire[size:]
	}
	return values
}

func lastOf(wire []byte, wanted protowire.Number) []byte {
	if values := fieldsOf(wire, wanted); len(values) > 0 {
		return values[len(values)-1]
	}
	return nil
}
