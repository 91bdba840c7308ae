package presence

import (
	_ "embed" // for the page
	"encoding/json"
	"html/template"
	"net/http"
	"slices"
	"strings"
)

// maxPageRows keeps the status page quick to open. JSON has no such limit.
const maxPageRows = 1000

//go:embed page.html
var pageSource string

// Handler serves the nodes at whatever path it is mounted on: as JSON in the
// form {"nodes":[...]}, with "error" beside it while the store fails, or as a
// plain page to a client that accepts text/html. The query parameters id, kind
// and status filter the nodes, and format=json or format=html picks the form.
//
// The handler changes nothing and checks no credentials.
func (t *Tracker) Handler() http.Handler {
	return &handler{t: t, page: template.Must(template.New("page").Parse(pageSource))}
}

type handler struct {
	t    *Tracker
	page *template.Template
}

type listing struct {
	Nodes []Node `json:"nodes"`
	Error string `json:"error,omitempty"`
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "only GET and HEAD are allowed", http.StatusMethodNotAllowed)
		return
	}
	query := r.URL.Query()
	format, status := query.Get("format"), Status(query.Get("status"))
	if !slices.Contains([]string{"", "json", "html"}, format) {
		http.Error(w, "format must be json or html", http.StatusBadRequest)
		return
	}
	if !slices.Contains([]Status{"", Online, Offline, Unknown}, status) {
		http.Error(w, "status must be online, offline or unknown", http.StatusBadRequest)
		return
	}

	s := h.t.state()
	byID, byKind := query.Has("id"), query.Has("kind")
	out := listing{Nodes: h.t.list(s, func(n *node, st Status) bool {
		return (!byID || n.newest.Node == query.Get("id")) &&
			(!byKind || n.newest.Kind == query.Get("kind")) &&
			(status == "" || st == status)
	})}
	if s.err != nil {
		out.Error = s.err.Error()
	}

	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	var err error
	if format == "html" || format == "" && strings.Contains(r.Header.Get("Accept"), "text/html") {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
		err = h.page.Execute(w, newPage(out, byID))
	} else {
		w.Header().Set("Content-Type", "application/json")
		err = json.NewEncoder(w).Encode(out)
	}
	if err != nil {
		h.t.opts.Logger.Debug("presence: sending the status", "error", err)
	}
}

// page is what page.html shows.
type page struct {
	Error  string
	Counts map[Status]int
	Rows   []pageRow
	Hidden int  // nodes beyond maxPageRows
	Detail bool // show each node's subscriptions
}

type pageRow struct {
	Node
	Last Subscription // the newest open one, or else the newest
}

func newPage(l listing, detail bool) page {
	p := page{Error: l.Error, Counts: map[Status]int{}, Hidden: max(len(l.Nodes)-maxPageRows, 0), Detail: detail}
	for _, n := range l.Nodes {
		p.Counts[n.Status]++
	}
	for _, n := range l.Nodes[:len(l.Nodes)-p.Hidden] {
		row := pageRow{Node: n, Last: n.Subscriptions[0]}
		for _, sub := range n.Subscriptions {
			if sub.Reason == "" || row.Last.Reason != "" {
				row.Last = sub
			}
		}
		p.Rows = append(p.Rows, row)
	}
	return p
}
