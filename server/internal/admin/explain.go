package admin

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/hearth/hearth/lds"
)

const explainPath = "/explain"

var (
	//go:embed explain.html
	explainSource string

	explainPage = htmlPage(explainSource)
)

// explain reads its parameters as a browser sends them, with "+" for a space, and not as Envoy does.
func (h *handler) explain(w http.ResponseWriter, r *http.Request) {
	if h.origins.Check(r) != nil {
		http.Error(w, "cross-site requests are refused", http.StatusForbidden)
		return
	}
	if r.Body != nil {
		r.Body = http.MaxBytesReader(w, r.Body, maxFormSize)
	}
	if err := r.ParseForm(); err != nil {
		badRequest(w, "reading the form: %v", err)
		return
	}
	page := struct {
		lds.Explanation
		Form             url.Values
		Headers, Verdict string
		Err              error
		Listeners        shortList[listener]
		Failures         []failure
	}{Form: r.Form, Headers: strings.Join(r.Form["header"], "\n")}
	text, code := r.Form.Get("format") == "text", http.StatusOK
	if text || r.Form.Has("url") {
		page.Explanation, page.Err = h.ask(r.Context(), r.Form)
		page.Verdict = verdict(page.Explanation)
	}
	switch {
	case page.Err != nil && text:
		badRequest(w, "%s", oneLine(page.Err.Error()))
		return
	case text:
		render(w, code, func(out io.Writer) error { return writeExplanation(out, page.Explanation) })
		return
	case page.Err != nil:
		code = http.StatusBadRequest
	}
	page.Listeners, page.Failures = h.listenersToAsk(), h.recentFailures()
	renderHTML(w, code, func(out io.Writer) error { return explainPage().Execute(out, page) })
}

// listener is a first question about one.
type listener struct{ Name, URL, Link string }

func (h *handler) listenersToAsk() shortList[listener] {
	all := h.server.Listeners().GetListenerStatuses()
	list := shortList[listener]{Total: len(all)}
	for _, l := range all[:min(len(all), shownEntries)] {
		host, at := "localhost", l.GetLocalAddress().GetSocketAddress()
		if ip, err := netip.ParseAddr(at.GetAddress()); err == nil && !ip.IsUnspecified() {
			host = ip.String()
		}
		if port := at.GetPortValue(); port != 0 {
			host = net.JoinHostPort(host, strconv.Itoa(int(port)))
		}
		q := lds.Question{URL: "http://" + host + "/", Listener: l.GetName()}
		list.Items = append(list.Items, listener{q.Listener, q.URL, explainLink(q)})
	}
	return list
}

func verdict(e lds.Explanation) string {
	switch {
	case e.Outcome == "":
		return ""
	case e.Fails:
		return "Fails"
	case e.Uncertain:
		return "May fail"
	}
	return "Passes"
}

func (h *handler) ask(ctx context.Context, form url.Values) (lds.Explanation, error) {
	field := func(name string) string { return strings.TrimSpace(form.Get(name)) }
	q := lds.Question{
		URL: field("url"), Method: field("method"), Listener: field("listener"), Peer: field("peer"), Header: http.Header{},
		Protocols: strings.Fields(strings.ReplaceAll(field("alpn"), ",", " ")),
	}
	if source := field("source"); source != "" {
		addr, err := netip.ParseAddr(source)
		if err != nil {
			return lds.Explanation{}, fmt.Errorf("source: %q is not an IP address", source)
		}
		q.Source = addr
	}
	for line := range strings.Lines(strings.Join(form["header"], "\n")) {
		name, value, found := strings.Cut(line, ":")
		name = strings.TrimSpace(name)
		if found {
			q.Header.Add(name, strings.TrimSpace(value))
		} else if name != "" {
			return lds.Explanation{}, fmt.Errorf("header: %q is not NAME: VALUE", name)
		}
	}
	return h.server.Explain(ctx, q)
}

var signs = map[lds.Mark]string{lds.Taken: " ", lds.Missed: "-", lds.Doubtful: "!", lds.Failed: "x"}

func writeExplanation(out io.Writer, e lds.Explanation) error {
	fmt.Fprintf(out, "%s: %s\n\n", verdict(e), oneLine(e.Outcome))
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, s := range e.Steps {
		fmt.Fprintf(columns, "%s %s\t%s\t%s\n", signs[s.Mark], oneLine(s.Kind), oneLine(s.Name), oneLine(s.Text))
	}
	return columns.Flush()
}
