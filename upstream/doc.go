// Package upstream is the data path of Hearth's clusters: it picks hosts, judges their health, enforces circuit
// breakers and holds connections, as Envoy does.
//
// A program gets a [Cluster] from its server and uses it in one of four ways: as the Transport of an http.Client, as a
// dialer, through [Cluster.Pick] and [Pick.Done] when it has a transport of its own, or through [Pick.Admit] and
// [Host.Connect] when it pools the cluster's connections itself. It adds cluster types, policies and health checks as a
// [Discovery], [Policy] or [Checker]. [Manager] and [Version] are the control side, which package server drives.
//
// # Model
//
// Three things have lives of their own:
//
//   - A [Cluster] is a name. It has the statistics and the counts of the circuit breakers, for as long as the name has a
//     version.
//   - A [Version] is one configuration of that name: how to balance and connect, and a set of hosts. One version serves,
//     and another may warm beside it. Its set is balanced (listed, watched or assigned endpoints, with their checks and
//     ejections), made on demand, or an aggregate of other clusters.
//   - A [Host] is an endpoint that stays. It has its health, age, counters and connections.
//
// A warming version has stand-ins for its hosts. When it starts to serve, it swaps each for the serving version's host of
// the same address, so a change of the cluster loses as little as a change of its endpoints. Connections are drained only
// if the fields that shape them differ.
//
// # Invariants
//
//   - Only the control loop changes a version. It publishes immutable lists, which picks read through atomic pointers.
//   - A host belongs to one version at a time, which alone checks, ejects and retires it. A new connection follows that
//     version, even for a pick that an older one made.
//   - Such a list is made of blocks. Where endpoints come one by one, the next list shares those that have not changed.
//   - No extension's code runs on the loop.
//   - What this process lacks (a secret, descriptors, ports) never counts against a host.
package upstream
