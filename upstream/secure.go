package upstream

// IsTLS reports whether the host is reached over TLS.
func (p Pick) IsTLS() bool { return p.host.route().socket().IsTLS() }
