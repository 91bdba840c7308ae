package upstream

// notePanic logs a change of whether the cluster's picks disregard health. Call it on the loop.
func (b *balanced) notePanic() {
	panicking := b.balancer.Panicking()
	switch was := b.cluster.panicking.Swap(panicking); {
	case panicking && !was:
		b.manager.options.Logger.Warn("a cluster is in panic: too few of its hosts are healthy", "cluster", b.name, "threshold", b.policy.PanicThreshold())
	case was && !panicking:
		b.manager.options.Logger.Info("a cluster is out of panic", "cluster", b.name)
	}
}

// suspectPanic follows a pick that found no host that serves. A subset is built by its first pick, so no update has seen its
// panic. It suits any goroutine, and has at most one event waiting on the loop.
func (b *balanced) suspectPanic() {
	c := b.cluster
	if c.panicking.Load() || c.panicDue.Load() || c.panicDue.Swap(true) {
		return
	}
	b.manager.loop.Post(func() {
		c.panicDue.Store(false)
		if c.serving.Load() == b.Version {
			b.notePanic()
		}
	})
}

// InPanic reports whether a priority that takes traffic has so few healthy hosts that picks disregard health. It is false until
// the cluster has been picked from.
func (c *Cluster) InPanic() bool { return c.Exists() && c.panicking.Load() }
