package admin

import (
	"net/http"
	"net/url"
)

func (h *handler) certs(w http.ResponseWriter, _ url.Values) {
	streamProto(w, h.Certificates(), 1)
}
