// Package compressor is Envoy's compressor filter, with gzip, Brotli and Zstandard. Several of them in one connection manager
// agree on the coding that the client likes best.
package compressor

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth/hearth/proxy/filter"
)

type compressor struct {
	library             *library
	first               bool // it wins among codings that the client likes equally
	requests, responses *direction

	removeAccept, spareETag, weakenETag bool
	plainStatuses                       []uint32

	outcomes    [len(outcomeNames)]*atomic.Uint64
	keptForETag *atomic.Uint64
}

// offer is what the compressors of one exchange share.
type offer struct {
	accepted    []string // Accept-Encoding, as the first of them saw it
	compressors []*compressor
}

var offers = new(filter.Slot[*offer])

func (c *compressor) hooks() filter.Hooks {
	return filter.Hooks{Request: c.request, Response: c.response, Explain: c.explain}
}

func (c *compressor) explain(x *filter.Exchange) filter.Verdict {
	if c.responses.enabled() && c.removeAccept {
		x.Request.Header.Del("Accept-Encoding")
	}
	return filter.Verdict{Text: "only compresses bodies"}
}

func (c *compressor) request(x *filter.Exchange) *filter.Reply {
	req := x.Request
	if c.responses.enabled() {
		o := offers.Get(x)
		if o == nil {
			o = &offer{accepted: req.Header["Accept-Encoding"]}
			offers.Set(x, o)
		}
		o.compressors = append(o.compressors, c)
		if c.removeAccept {
			req.Header.Del("Accept-Encoding")
		}
	}
	switch d := c.requests; {
	case d == nil:
	case req.Body == http.NoBody, req.Method == http.MethodConnect, !d.takes(req.Header, req.ContentLength):
		d.passed.Add(1)
	default:
		c.mark(d, req.Header)
		req.Body, req.ContentLength = c.library.compress(req.Body, &d.bytes), -1
	}
	return nil
}

func (c *compressor) response(x *filter.Exchange, resp *http.Response) {
	d, h := c.responses, resp.Header
	if !c.compressible(resp) {
		d.passed.Add(1)
		return
	}
	if !httpguts.HeaderValuesContainsToken(h["Vary"], "Accept-Encoding") { // so that a cache keeps the plain form apart too
		h.Set("Vary", strings.Join(append(slices.Clip(h["Vary"]), "Accept-Encoding"), ", "))
	}
	if resp.Body == http.NoBody || !c.chosen(offers.Get(x), h) {
		d.passed.Add(1)
		return
	}
	switch tag := h.Get("Etag"); {
	case tag == "", strings.HasPrefix(strings.ToUpper(tag), "W/"):
	case c.weakenETag:
		h.Set("Etag", "W/"+tag)
	default:
		h.Del("Etag")
	}
	c.mark(d, h)
	resp.Body, resp.ContentLength = c.library.compress(resp.Body, &d.bytes), -1
}

func (c *compressor) compressible(resp *http.Response) bool {
	h := resp.Header
	if !c.responses.takes(h, resp.ContentLength) || httpguts.HeaderValuesContainsToken(h["Cache-Control"], "no-transform") ||
		slices.Contains(c.plainStatuses, uint32(resp.StatusCode)) {
		return false
	}
	if c.spareETag && h["Etag"] != nil {
		c.keptForETag.Add(1)
		return false
	}
	return true
}

func (c *compressor) chosen(o *offer, response http.Header) bool {
	winner, why := o.choose(response)
	if why == used && winner != c {
		why = overshadowed
	}
	c.outcomes[why].Add(1)
	return winner == c
}

func (c *compressor) mark(d *direction, h http.Header) {
	d.done.Add(1)
	h.Del("Content-Length")
	h.Set("Content-Encoding", c.library.coding)
}
