// Package meshpb holds the example's two resource types, which are unknown to Envoy.
package meshpb

//go:generate protoc --go_out=. --go_opt=paths=source_relative mesh.proto
