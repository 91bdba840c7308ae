package presence

import (
	"bytes"
	_ "embed" // for the page
	"encoding/json"
	"html/template"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxPageRows keeps the status page quick to open. JSON has no such limit.
const maxPageRows = 1000

//go:embed page.html
var pageSource string

// Handler serves the nodes at whatever path it is mounted on: as JSON in the
// form {"nodes":[...]}, with "error" beside it while the store fails, or as a
// plain page to a client that accepts text/html. The query parameters id,
// tenant, zone, kind and status filter the nodes, and format=json or
// format=html picks the form.
//
// The handler changes nothing and checks no credentials.
func (t *Tracker) Handler() http.Handler {
	return &handler{t: t, page: template.Must(template.New("page").Funcs(template.FuncMap{"text": payloadText}).Parse(pageSource))}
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
	allows := func(parameter, value string) bool { return !query.Has(parameter) || query.Get(parameter) == value }
	out := listing{Nodes: h.t.list(s, func(seen sighting) bool {
		e := seen.shown
		return allows("id", e.Node) && allows("tenant", e.Tenant) && allows("zone", e.Zone) && allows("kind", e.Kind) &&
			(status == "" || seen.status == status)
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
		err = h.page.Execute(w, newPage(out, query.Has("id")))
	} else {
		w.Header().Set("Content-Type", "application/json")
		err = json.NewEncoder(w).Encode(out)
	}
	if err != nil {
		h.t.opts.Logger.Debug("presence: sending the status", "error", err)
	}
}

// payloadText shows a payload as it is if it is text, and else quoted.
func payloadText(payload []byte) string {
	if utf8.Valid(payload) && !bytes.ContainsFunc(payload, unicode.IsControl) {
		return string(payload)
	}
	return strconv.Quote(string(payload))
}

// page is what page.html shows.
type page struct {
	Error          string
	Counts         map[Status]int
	Rows           []pageRow
	Hidden         int  // nodes beyond maxPageRows
	Tenants, Zones bool // some node has one
	Detail         bool // show each node's subscriptions
}

type pageRow struct {
	Node
	Last Subscription // the newest open one, or else the newest
}

func newPage(l listing, detail bool) page {
	p := page{Error: l.Error, Counts: map[Status]int{}, Hidden: max(len(l.Nodes)-maxPageRows, 0), Detail: detail}
	for _, n := range l.Nodes {
		p.Counts[n.Status]++
		p.Tenants, p.Zones = p.Tenants || n.Tenant != "", p.Zones || n.Zone != ""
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
