package filter

// Verdict is what a filter would do to a request in a dry run.
type Verdict struct {
	// Text says what and by which rule, as in `allows it by policy "admins"`. It must hold no credential.
	Text string
	// Reply is what the client would get, or nil if the request would go on.
	Reply *Reply
	// Unknown says that only a real request could tell.
	Unknown bool
	// FetchesCluster says that the filter would ask for the request's cluster, whose absence is then no failure.
	FetchesCluster bool
}

// DryRun calls the Explain hook, or says what follows from its absence. A filter that wraps another calls it from its own.
func (h Hooks) DryRun(x *Exchange) Verdict {
	switch {
	case h.Explain != nil:
		return h.Explain(x)
	case h.Request != nil:
		return Verdict{Text: "is not tried: it has no dry run", Unknown: true}
	}
	return Verdict{Text: "leaves the request alone"}
}

// Edits returns the Explain hook of a filter whose Request hook does nothing but change the exchange.
func Edits(request func(*Exchange) *Reply) func(*Exchange) Verdict {
	return func(x *Exchange) Verdict { return Verdict{Text: "applies its edits", Reply: request(x)} }
}

// Untried returns the Explain hook of a filter that cannot decide without an effect, such as "call its service".
func Untried(effect string) func(*Exchange) Verdict {
	return func(*Exchange) Verdict { return Verdict{Text: "is not tried: it would " + effect, Unknown: true} }
}
