package route

import (
	"fmt"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/matcher"
	"github.com/hearth/hearth/proxy/internal/setting"
)

// UpgradeConfig is an entry of upgrade_configs, in a route or a connection manager.
type UpgradeConfig interface {
	GetUpgradeType() string
	GetEnabled() *wrapperspb.BoolValue
}

// AddUpgrade notes in upgrades, which may be nil, whether a type is enabled.
func AddUpgrade(r lds.Report, upgrades map[string]bool, cfg UpgradeConfig) map[string]bool {
	name, enabled := matcher.Lower(cfg.GetUpgradeType()), setting.Bool(cfg.GetEnabled(), true)
	if _, twice := upgrades[name]; twice {
		r.Fail("upgrade_type", fmt.Errorf("%q appears twice", name))
	}
	if enabled && (name == "connect" || name == "connect-udp") {
		r.Unsupported("upgrade_type", "CONNECT tunnels")
	}
	if upgrades == nil {
		upgrades = map[string]bool{}
	}
	upgrades[name] = enabled
	return upgrades
}
