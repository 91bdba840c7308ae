package admin

import (
	"net/http"
	"net/url"
)

func (h *handler) certs(w http.ResponseWriter, _ url.Values) {
	writeProto(w, jsonFormat, h.Certificates())
}
