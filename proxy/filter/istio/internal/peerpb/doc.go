// Package peerpb has the configuration of Istio's peer metadata filter, for which Istio publishes no Go type.
package peerpb

//go:generate protoc -I ../../../../.. --go_out=../../../../.. --go_opt=paths=source_relative proxy/filter/istio/internal/peerpb/peer.proto
