package admin

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// browserHeaders are sent by browsers and not by scrapers. A page can keep the first three from being sent, and in some
// browsers can change User-Agent, but it cannot remove the last.
var browserHeaders = []string{"Origin", "Referer", "Sec-Fetch-Site", "Accept-Language"}

// refuseRebinding keeps out a web page that has pointed its own name at this port. Its browser takes such a request for
// same-origin, so only the name gives it away. Other clients may come by any name, as a scraper does through a listener.
func refuseRebinding(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fromBrowser(r) && dependsOnDNS(r.Host) && cleanPath(r) != "/ready" {
			http.Error(w, "a browser must reach the admin interface by an IP address or as localhost", http.StatusForbidden)
			return
		}
		h.ServeHTTP(w, r)
	})
}

func fromBrowser(r *http.Request) bool {
	return strings.HasPrefix(r.UserAgent(), "Mozilla/") || slices.ContainsFunc(browserHeaders, func(name string) bool { return r.Header[name] != nil })
}

func dependsOnDNS(authority string) bool {
	name := strings.ToLower((&url.URL{Host: authority}).Hostname())
	_, err := netip.ParseAddr(name)
	return err != nil && name != "localhost"
}
