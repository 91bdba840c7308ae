package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/hearth/hearth/internal/test/peer"
)

func (s *suite) haproxy(backend string) launcher {
	return s.configured(func(address string) string {
		return fmt.Sprintf(`
global
  maxconn 256
listen front
  mode http
  bind %s
  timeout connect 5s
  timeout client 5m
  timeout server 15s
  http-reuse always
  http-request set-header x-request-id %%[uuid()]
  http-request set-header x-forwarded-proto http
  server backend %s
`, address, backend)
	}, "haproxy", "-db", "-q", "-f")
}

func (s *suite) nginx(backend string) launcher {
	var temporary string
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		temporary += fmt.Sprintf("%s_temp_path %q; ", kind, filepath.Join(s.scratch, "nginx-"+kind))
	}
	return s.configured(func(address string) string {
		return fmt.Sprintf(`
daemon off; master_process off; pid %q; error_log stderr; events {}
http {
  access_log off; keepalive_requests 100000000; %s
  upstream backend { server %s; keepalive 64; keepalive_requests 100000000; }
  server {
    listen %s;
    location / {
      proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_max_temp_file_size 0;
      proxy_set_header x-request-id $request_id; proxy_set_header x-forwarded-proto http;
    }
  }
}
`, filepath.Join(s.scratch, "nginx.pid"), temporary, backend, address)
	}, "nginx", "-e", "stderr", "-c")
}

func (s *suite) haproxyForHTTP2(web, service string) launcher {
	return s.configured(func(address string) string {
		return fmt.Sprintf(`
global
  maxconn 256
defaults
  mode http
  http-reuse always
  timeout connect 5s
  timeout client 5m
  timeout server 15s
listen front
  bind %s
  http-request set-header x-request-id %%[uuid()]
  http-request set-header x-forwarded-proto http
  use_backend service if { path_beg /grpc. }
  server web %s
backend service
  server service %s proto h2
`, address, web, service)
	}, "haproxy", "-db", "-q", "-f")
}

// configured launches another proxy, whose last argument is a file with the configuration for an address.
func (s *suite) configured(config func(address string) string, name string, args ...string) launcher {
	return func(ctx context.Context, address string) (*peer.Process, error) {
		path := filepath.Join(s.scratch, name+".conf")
		if err := os.WriteFile(path, []byte(config(address)), 0o600); err != nil {
			return nil, err
		}
		return peer.Run(ctx, os.Stderr, name, append(args, path)...)
	}
}

func installed(name string) bool {
	_, err := exec.LookPath(name)
	return err == nil
}
