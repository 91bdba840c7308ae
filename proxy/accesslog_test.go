package proxy_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/hearth/hearth/server"
)

func fileLog(path, fields, filter string) string {
	return "{" + list(filter, fmt.Sprintf(`name: log, typed_config: {%s}`, list(`"@type": `+extensions+"access_loggers.file.v3.FileAccessLog", "path: "+path, fields))) + "}"
}

func logged(t *testing.T, path, pattern string) {
	t.Helper()
	got, err := os.ReadFile(path)
	must(t, err)
	if !regexp.MustCompile("^" + pattern + "$").Match(got) {
		t.Errorf("got:\n%swant:\n%s", got, pattern)
	}
}

func TestHTTPAccessLogs(t *testing.T) {
	plain, json, addr := filepath.Join(t.TempDir(), "plain"), filepath.Join(t.TempDir(), "json"), named(t, "hello")
	s := setup{
		manager: "access_log: [" + list(fileLog(plain, "", ""), fileLog(json,
			`log_format: {json_format: {code: "%RESPONSE_CODE%", agent: "%REQ(user-agent):3%", host: "%UPSTREAM_HOST%", why: ["%RESPONSE_CODE_DETAILS% %FILTER_STATE(x)%", true]}}`,
			`filter: {and_filter: {filters: [{response_flag_filter: {}}, {status_code_filter: {comparison: {op: GE, value: {default_value: 400, runtime_key: k}}}}]}}`)) + "]",
		routes: "{match: {prefix: /old}, route: {cluster: web, prefix_rewrite: /new}}", clusters: web(addr),
	}
	_, err := server.Validate(s.bootstrap(t), s.serverOptions())
	must(t, err)
	if _, err := os.Stat(plain); err == nil {
		t.Error("validation made the file")
	}

	f := s.start(t)
	w := f.dial()
	w.send(request("POST", "/old?q", "Content-Length: 0", "X-Request-Id: one")).answer()
	w.send(request("GET", "/nowhere", `User-Agent: a"bc`, "X-Request-Id: two")).answer()
	f.Close()
	const stamp = `\[\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z\] `
	logged(t, plain, stamp+`"POST /old\?q HTTP/1.1" 200 - 0 5 \d+ \d+ "-" "-" "one" "site.test" "`+addr+"\"\n"+
		stamp+`"GET /nowhere HTTP/1.1" 404 NR 0 0 \d+ - "-" "a"bc" "two" "site.test" "-"`+"\n")
	logged(t, json, regexp.QuoteMeta(`{"agent":"a\"b","code":404,"host":null,"why":["route_not_found -",true]}`+"\n"))
}

func TestTCPAccessLog(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	format := `log_format: {text_format_source: {inline_string: "%UPSTREAM_CLUSTER% %RESPONSE_FLAGS% %BYTES_RECEIVED% %BYTES_SENT% %DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%\n"}}`
	for _, addr := range []string{tcpBackend(t, echo), refusing(t)} {
		f := setup{tcp: "cluster: web, access_log: [" + fileLog(path, format, "") + "]", clusters: web(addr)}.start(t)
		w := f.dial().send("four")
		_ = w.CloseWrite()
		readAll(w)
		f.Close()
	}
	logged(t, path, "web - 4 4 127.0.0.1\nweb UF,URX 0 0 127.0.0.1\n")
}
