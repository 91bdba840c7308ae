package lds

import (
	"fmt"
	"net/http"

	"github.com/hearth/hearth/upstream"
)

// Explanation is what would become of a request.
type Explanation struct {
	// Steps are in the order in which the request would meet them.
	Steps []Step
	// Outcome sums them up.
	Outcome string
	// Fails says that the request would be refused, or find no host.
	Fails bool
}

// Step is one line of an [Explanation]. Its texts come from configuration and from the question, and are not escaped.
type Step struct {
	// Kind is a word or two, such as "listener", "route" or "host".
	Kind, Name, Text string
}

// DryRun is a request that is being explained. Nothing may be sent, counted or stored for it.
type DryRun struct {
	Explanation
	// Conn carries no bytes. A filter may change it as it would a real one.
	Conn *Conn
	// Request has no body. Its RequestURI is the target, and it has no URL.
	Request *http.Request
	// Cluster is set by the filter that would forward the request, and Subset says that it asks for a subset of the hosts.
	Cluster *upstream.Cluster
	Subset  bool
	// Untried names the filters whose decision is not known.
	Untried []string
}

// Note adds a step.
func (d *DryRun) Note(kind, name, format string, args ...any) {
	d.Steps = append(d.Steps, Step{kind, name, fmt.Sprintf(format, args...)})
}

// Fail adds the step at which the request would fail, and ends the run.
func (d *DryRun) Fail(kind, name, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	d.Steps = append(d.Steps, Step{kind, name, text})
	if name != "" {
		kind += " " + name
	}
	d.Outcome, d.Fails = kind+": "+text, true
}

// Explainer says what a network filter would do. It is given the filter's name, and suits any goroutine. The run goes on
// to the next filter unless it has an outcome.
type Explainer func(d *DryRun, name string)

// Explain gives the filter a voice in a dry run. One that has none is shown as not tried.
func (fc *FilterContext) Explain(f Explainer) { fc.explain = f }

// namedExplainer stands for a filter of a chain.
type namedExplainer struct {
	name    string
	explain Explainer // may be nil
}
