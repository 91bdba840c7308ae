package admin

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hearth/hearth/lds"
)

// failure is a request or connection that a listener has turned away.
type failure struct {
	Age                                    time.Duration
	What, Listener, Client, Outcome, Cause string
	Link                                   string // to its explanation; may be empty
}

func (h *handler) recentFailures() (list []failure) {
	for _, f := range h.server.Failures() {
		if time.Since(f.At) >= failureShown {
			break
		}
		row := failure{
			Age: round(time.Since(f.At)), What: "a connection", Listener: clip(f.Question.Listener), Outcome: clip(f.Kind), Cause: clip(f.Cause),
			Link: explainLink(f.Question),
		}
		if f.Status != 0 {
			row.What, row.Outcome = cmp.Or(clip(f.Request), "a request"), strconv.Itoa(f.Status)+" "+row.Outcome
		}
		if f.Question.Source.IsValid() {
			row.Client = f.Question.Source.String()
		}
		list = append(list, row)
	}
	return list
}

// explainLink returns the relative URL that asks a question. It is empty for one without a URL.
func explainLink(q lds.Question) string {
	if q.URL == "" {
		return ""
	}
	form := url.Values{}
	for name, value := range map[string]string{"url": q.URL, "method": q.Method, "listener": q.Listener, "peer": q.Peer, "alpn": strings.Join(q.Protocols, ",")} {
		if value != "" {
			form.Set(name, value)
		}
	}
	if q.Source.IsValid() {
		form.Set("source", q.Source.String())
	}
	for name, values := range q.Header {
		for _, value := range values {
			form.Add("header", name+": "+value)
		}
	}
	return "explain?" + form.Encode()
}
