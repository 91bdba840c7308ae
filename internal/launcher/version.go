// Package launcher spells versions and log levels as the programs that launch Envoy expect them.
package launcher

import (
	"runtime"
	"runtime/debug"
	"strings"
)

// apiVersion is the Envoy release whose API Hearth is built on.
const apiVersion = "1.40.0"

// Version is the version of the Hearth module in this program, or "devel" if the build does not say.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == "github.com/hearth/hearth" && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return "devel"
}

// EnvoyVersion spells the build in Envoy's five parts. Launchers read the second as Envoy's version.
func EnvoyVersion() string {
	return "hearth-" + Version() + "/" + apiVersion + "/Clean/RELEASE/" + strings.Fields(runtime.Version())[0]
}
