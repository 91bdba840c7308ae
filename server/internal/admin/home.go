package admin

import (
	"bytes"
	_ "embed"
	htmltemplate "html/template"
	"io"
	"net/http"
	"net/url"
	"sync"
	"text/tabwriter"
	texttemplate "text/template"
)

var (
	//go:embed page.html
	sharedSource string
	//go:embed home.html
	homeSource string
	//go:embed status.txt
	statusSource string

	homePage   = htmlPage(homeSource)
	statusPage = sync.OnceValue(func() *texttemplate.Template {
		return texttemplate.Must(texttemplate.New("status").Parse(statusSource))
	})
)

// htmlPage parses a page, with the parts that pages share, when it is first needed.
func htmlPage(source string) func() *htmltemplate.Template {
	return sync.OnceValue(func() *htmltemplate.Template {
		return htmltemplate.Must(htmltemplate.New("page").Parse(sharedSource + source))
	})
}

func renderHTML(w http.ResponseWriter, code int, write func(io.Writer) error) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'")
	render(w, code, write)
}

func (h *handler) home(w http.ResponseWriter, q url.Values) {
	renderHTML(w, http.StatusOK, func(out io.Writer) error { return homePage().Execute(out, h.overview(q.Get("cluster"))) })
}

func (h *handler) status(w http.ResponseWriter, q url.Values) {
	o, code := h.overview(q.Get("cluster")), http.StatusOK
	if !o.Ready {
		code = http.StatusServiceUnavailable
	}
	o.Node, o.Clusters.Items = oneLine(o.Node), o.Clusters.Items[:min(len(o.Clusters.Items), 20)]
	render(w, code, func(out io.Writer) error {
		columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		if err := statusPage().Execute(columns, o); err != nil {
			return err
		}
		return columns.Flush()
	})
}

// render sends a page whole or not at all.
func render(w http.ResponseWriter, code int, write func(io.Writer) error) {
	var page bytes.Buffer
	if err := write(&page); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(code)
	_, _ = page.WriteTo(w) // a client that has gone needs no answer
}
