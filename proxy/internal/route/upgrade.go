package route

import (
	"fmt"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
)

// Connect is the type of upgrade that allows the method CONNECT.
const Connect = "connect"

// UpgradeConfig is an entry of upgrade_configs, in a route or a connection manager.
type UpgradeConfig interface {
	GetUpgradeType() string
	GetEnabled() *wrapperspb.BoolValue
}

// AddUpgrade notes in upgrades, which may be nil, whether a type is enabled.
func AddUpgrade(r config.Report, upgrades map[string]bool, cfg UpgradeConfig) map[string]bool {
	name, enabled := match.Lower(cfg.GetUpgradeType()), config.Or(cfg.GetEnabled(), true)
	if _, twice := upgrades[name]; twice {
		r.Fail("upgrade_type", fmt.Errorf("%q appears twice", name))
	}
	if enabled && name == "connect-udp" {
		r.Unsupported("upgrade_type", "UDP tunnels")
	}
	if upgrades == nil {
		upgrades = map[string]bool{}
	}
	upgrades[name] = enabled
	return upgrades
}
