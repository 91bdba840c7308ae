package extauthz

import (
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/filter"
)

// explain decides what needs no call.
func (a *authz) explain(x *filter.Exchange) filter.Verdict {
	switch {
	case a.enabled.Load() > 0 && (a.gate == nil || a.gate.Match(x.Metadata)):
		return filter.Untried("call the authorization service")(x)
	case a.denyAtDisable.Load():
		return filter.Verdict{Text: "is not enabled for it, and so denies it by deny_at_disable", Reply: a.reply(new(verdict), "ext_authz_error")}
	}
	return filter.Verdict{Text: "is not enabled for it"}
}

func (n *networkAuthz) explain(d *lds.DryRun, name string) {
	if n.gate != nil && !n.gate.Match(d.Conn.Metadata) {
		d.Note("network filter", name, "is not enabled for it")
		return
	}
	d.Skip("network filter", name, "is not tried: it would call the authorization service")
}
