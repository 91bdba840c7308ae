package admin

import (
	"context"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"text/tabwriter"

	"github.com/hearth/hearth/lds"
)

const explainPath = "/explain"

var (
	//go:embed explain.html
	explainSource string

	explainPage = sync.OnceValue(func() *template.Template { return template.Must(template.New("explain").Parse(explainSource)) })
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
		Form    url.Values
		Headers string
		Err     error
	}{Form: r.Form, Headers: strings.Join(r.Form["header"], "\n")}
	text, code := r.Form.Get("format") == "text", http.StatusOK
	if text || r.Form.Has("url") {
		page.Explanation, page.Err = h.ask(r.Context(), r.Form)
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
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'")
	render(w, code, func(out io.Writer) error { return explainPage().Execute(out, page) })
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
	return h.Explain(ctx, q)
}

func writeExplanation(out io.Writer, e lds.Explanation) error {
	word := "Passes"
	if e.Fails {
		word = "Fails"
	}
	fmt.Fprintf(out, "%s: %s\n\n", word, oneLine(e.Outcome))
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, s := range e.Steps {
		fmt.Fprintf(columns, "%s\t%s\t%s\n", oneLine(s.Kind), oneLine(s.Name), oneLine(s.Text))
	}
	return columns.Flush()
}
