package lds

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"time"

	"github.com/hearth/hearth/internal/net/tlsconf"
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
	// Uncertain says that the outcome rests on a filter that was not tried, or on hosts whose last attempts failed.
	Uncertain bool
}

// Step is one line of an [Explanation]. Its texts come from configuration and from the question, and are not escaped.
type Step struct {
	// Kind is a word or two, such as "listener", "route" or "host".
	Kind, Name, Text string
	Mark             Mark
}

// Mark says what a [Step] means for the request.
type Mark uint8

// The marks.
const (
	// Taken is on the request's way.
	Taken Mark = iota
	// Missed is not: a route that does not match, or a host that would not be picked.
	Missed
	// Doubtful is on its way, and may stop it.
	Doubtful
	// Failed stops it.
	Failed
)

// String returns the mark in lower case.
func (m Mark) String() string {
	return [...]string{"taken", "missed", "doubtful", "failed"}[min(m, Failed)]
}

// DryRun is a request that is being explained. Nothing may be sent, counted or stored for it.
type DryRun struct {
	Explanation
	// Conn carries no bytes. A filter may change it as it would a real one.
	Conn *Conn
	// Request has no body. Its RequestURI is the target, and it has no URL.
	Request *http.Request
	// Cluster is set by the filter that would forward the request, with the Hint of its pick.
	Cluster *upstream.Cluster
	Hint    upstream.Hint
	// FetchesCluster says that a filter would ask for that cluster, whose absence is then no failure.
	FetchesCluster bool
	// Untried names the filters whose decision is not known.
	Untried []string
}

// Note adds a step that is [Taken].
func (d *DryRun) Note(kind, name, format string, args ...any) {
	d.Add(Taken, kind, name, format, args...)
}

// Add adds a step with a mark.
func (d *DryRun) Add(mark Mark, kind, name, format string, args ...any) {
	d.Steps = append(d.Steps, Step{kind, name, fmt.Sprintf(format, args...), mark})
}

// Skip adds the step of a filter whose decision is not known. The run goes on as if it had agreed.
func (d *DryRun) Skip(kind, name, why string) {
	d.Add(Doubtful, kind, name, "%s", why)
	d.Untried = append(d.Untried, name)
}

// NoteCertificate adds a step with a certificate's names and expiry. The role follows the word "is".
func (d *DryRun) NoteCertificate(c *x509.Certificate, role string) {
	mark := Taken
	if now := time.Now(); now.After(c.NotAfter) || now.Before(c.NotBefore) {
		mark = Doubtful
	}
	d.Add(mark, "certificate", tlsconf.NameOf(c), "is %s, and %s", role, tlsconf.Expiry(c))
}

// Fail adds the step at which the request would fail, and ends the run.
func (d *DryRun) Fail(kind, name, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	d.Steps = append(d.Steps, Step{kind, name, text, Failed})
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
