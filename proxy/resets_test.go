package proxy_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestEachFailureOfAHostHasEnvoysReplyAndFlag(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		const (
			reset   = " upstream connect error or disconnect/reset before headers. reset reason: "
			details = " upstream_reset_before_response_started"
			secure  = `connect_timeout: 1s, transport_socket: {name: tls, typed_config: {"@type": ` + extensions + `transport_sockets.tls.v3.UpstreamTlsContext}}`
			limited = "common_http_protocol_options: {max_stream_duration: 1s}"
		)
		silent := tcpBackend(t, func(c net.Conn) { _, _ = io.Copy(io.Discard, c) })
		aborting := backend(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		for _, c := range []struct{ route, cluster, addr, reply, log string }{
			{"", "", aborting, "503" + reset + "connection termination", "1 UC" + details + "{connection_termination}"},
			{"", useHTTP2, aborting, "503" + reset + "remote reset", "1 UR" + details + "{remote_reset}"},
			{"", "", scripted(t, "no HTTP\r\n\r\n"), "502" + reset + "protocol error", "1 UPE" + details + "{protocol_error}"},
			{"", secure, silent, "503" + reset + "connection timeout", "1 UF" + details + "{connection_timeout}"},
			{"", limited, silent, "504 upstream max stream duration reached", "1 UMSDR upstream_max_stream_duration_reached"},
			{"retry_policy: {retry_on: reset}", limited, silent, "504 upstream max stream duration reached", "2 URX,UMSDR upstream_max_stream_duration_reached"},
		} {
			path := filepath.Join(t.TempDir(), "log")
			format := `log_format: {text_format_source: {inline_string: "%UPSTREAM_REQUEST_ATTEMPT_COUNT% %RESPONSE_FLAGS% %RESPONSE_CODE_DETAILS%\n"}}`
			f := setup{
				manager:  "access_log: [" + fileLog(path, format, "") + "]",
				routes:   fmt.Sprintf("{match: {prefix: /}, route: {%s}}", list("cluster: web", c.route)),
				clusters: []string{cluster("web", c.cluster, c.addr)},
			}.start(t)
			equal(t, "reply", f.get("/").String(), c.reply)
			f.Close()
			line, err := os.ReadFile(path)
			must(t, err)
			equal(t, "log", strings.TrimSpace(string(line)), c.log)
		}
	})
}
