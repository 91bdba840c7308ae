// Package upstream is the data path of Hearth's clusters: it picks hosts, judges their health, enforces circuit
// breakers and holds connections, as Envoy does.
//
// A program gets a [Cluster] from its server and uses it in one of three ways: as the Transport of an http.Client, as a
// dialer, or through [Cluster.Pick] when it has a transport of its own. [Manager] and [Version] are the control side,
// which package server drives.
package upstream
