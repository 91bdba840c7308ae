package lds

import (
	"cmp"
	"net"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/listen"
	"github.com/hearth/hearth/internal/net/tcp"
)

type address struct {
	listen.Spec
	keepAlive *net.KeepAliveConfig // nil leaves Go's default
}

// takesTCP is false for API listeners, and for the kinds that Hearth lacks: UDP and internal listeners.
func takesTCP(cfg *listenerv3.Listener) bool {
	return cfg.GetListenerSpecifier() == nil && cfg.GetApiListener() == nil && isStream(cfg.GetAddress())
}

func isStream(a *corev3.Address) bool {
	return a.GetSocketAddress().GetProtocol() == corev3.SocketAddress_TCP && a.GetEnvoyInternalAddress() == nil
}

// addresses leaves out those that Hearth cannot listen at, since a TCP socket there would be in another listener's way.
func addresses(cfg *listenerv3.Listener, r config.Report) (list []address) {
	if cfg.GetListenerSpecifier() != nil || cfg.GetApiListener() != nil { // the rules for fields report the former
		return nil
	}
	parse := func(a *corev3.Address, keep *corev3.TcpKeepalive, r config.Report) address {
		spec := listen.Parse(a, r.At("address"))
		spec.Freebind, spec.Transparent = cfg.GetFreebind().GetValue(), cfg.GetTransparent().GetValue()
		spec.ReusePort = spec.Path == "" && config.Or(cfg.GetEnableReusePort(), cfg.GetReusePort())
		return address{spec, tcp.KeepAlive(keep)}
	}
	first := parse(cfg.GetAddress(), cfg.GetTcpKeepalive(), r)
	first.AddOptions(cfg.GetSocketOptions(), r)
	if isStream(cfg.GetAddress()) {
		list = append(list, first)
	}
	tooMany := len(cfg.GetAdditionalAddresses()) >= maxAddresses
	if tooMany { // each is listed all the same, so that no other listener gets its connections
		r.Fail("additional_addresses", config.OverLimit("a listener can have at most %d addresses", maxAddresses))
	}
	listed := map[listen.Address]bool{first.Address: len(list) > 0}
	for i, extra := range cfg.GetAdditionalAddresses() {
		at := r.Index("additional_addresses", i)
		a := parse(extra.GetAddress(), cmp.Or(extra.GetTcpKeepalive(), cfg.GetTcpKeepalive()), at)
		if own := extra.GetSocketOptions(); own != nil {
			a.AddOptions(own.GetSocketOptions(), at.At("socket_options"))
		} else if !tooMany {
			a.AddOptions(cfg.GetSocketOptions(), r.Fork()) // judged with the first address
		}
		if !isStream(extra.GetAddress()) {
			continue
		}
		if !a.Ephemeral() && listed[a.Address] {
			at.Invalid("address", "%s is listed twice", a)
		}
		listed[a.Address] = true
		list = append(list, a)
	}
	return list
}
