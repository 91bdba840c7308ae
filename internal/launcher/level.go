package launcher

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
)

// names are four apart, as slog's levels are, and start below [slog.LevelDebug].
var names = []string{"trace", "debug", "info", "warning", "error", "critical", "off"}

const lowest = slog.LevelDebug - 4

// ParseLevel reads one of Envoy's names for a level.
func ParseLevel(name string) (slog.Level, error) {
	if name == "warn" {
		name = "warning"
	}
	i := slices.Index(names, name)
	if i < 0 {
		return 0, fmt.Errorf("unknown log level %q: use one of %s", name, strings.Join(names, ", "))
	}
	return lowest + slog.Level(4*i), nil
}

// LevelName is Envoy's name for the level, or for the nearest below it.
func LevelName(level slog.Level) string {
	return names[min(max(int(level-lowest)/4, 0), len(names)-1)]
}
