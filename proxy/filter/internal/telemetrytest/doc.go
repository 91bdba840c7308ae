// Package telemetrytest has no code. Its tests run the sinks, log filters and tracers together, against real collectors.
package telemetrytest
