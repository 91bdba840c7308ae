// Package config fuzzes the bootstrap and each type of resource through a whole server, which can reach only a network
// in memory and a temporary directory. It has only tests: see docs/testing.md.
package config
