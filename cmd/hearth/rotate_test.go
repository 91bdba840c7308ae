package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestSIGUSR1RotatesAnAccessLog(t *testing.T) {
	dir := t.TempDir()
	self, err := os.Executable()
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, self, "--config-yaml", fmt.Sprintf(`static_resources: {listeners: [{name: front, address: {pipe: {path: %[1]s/s}},
		filter_chains: [{filters: [{name: http, typed_config: {
			"@type": %[2]sfilters.network.http_connection_manager.v3.HttpConnectionManager, stat_prefix: front, route_config: {},
			access_log: [{name: file, typed_config: {"@type": %[2]saccess_loggers.file.v3.FileAccessLog, path: %[1]s/log}}],
			http_filters: [{name: router, typed_config: {"@type": %[2]sfilters.http.router.v3.Router}}]}}]}]}]}`, dir, "type.googleapis.com/envoy.extensions."))
	cmd.Env, cmd.Stderr = append(os.Environ(), asProgram+"=1"), t.Output()
	must(t, cmd.Start())
	defer func() {
		must(t, cmd.Process.Signal(syscall.SIGTERM))
		must(t, cmd.Wait())
	}()
	logged := func(path string) func() bool {
		return func() bool {
			if resp, err := adminClient(dir+"/s", time.Minute).Get("http://localhost" + path); err == nil {
				resp.Body.Close()
			}
			text, _ := os.ReadFile(dir + "/log")
			return strings.Contains(string(text), "GET "+path)
		}
	}
	eventually(t, logged("/before"))
	must(t, os.Rename(dir+"/log", dir+"/log.1"))
	must(t, cmd.Process.Signal(syscall.SIGUSR1))
	eventually(t, logged("/after"))
}
