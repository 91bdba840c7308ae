package server_test

import (
	"strings"
	"testing"
)

func TestAdminPagesShowNoCredential(t *testing.T) {
	const token = "hunter2"
	adding := func(value string) string {
		return `request_headers_to_add: [{header: {key: x-api-key, value: "` + value + `"}}]`
	}
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "layered_runtime: {layers: [{name: base, static_layer: {shop: {api_key: "+token+", canary: 5}}}]}")
		r.set(lds, httpFront(fromRDS("web"), ""))
		r.add(rds, tableAnswering("web", "one", adding(token)))
		nack := r.push(rds, false, tableAnswering("web", "two", adding(token+`\x7f`)))
		mentions(t, nack, "request_headers_to_add[0]", "control character")

		const onlyValues = "/config_dump?resource=dynamic_route_configs&mask=route_config.request_headers_to_add.header.value"
		for page, shown := range map[string]string{"/runtime": "shop.api_key", "/config_dump": "x-api-key", "/status": "", onlyValues: "[redacted]"} {
			text := r.page(page)
			mentions(t, text, shown)
			if strings.Contains(text, token) {
				t.Errorf("%s shows the credential:\n%s", page, text)
			}
		}
		if strings.Contains(nack+r.log.String(), token) {
			t.Errorf("the NACK or the log has the credential:\n%s\n%s", nack, r.log.String())
		}
	})
}
