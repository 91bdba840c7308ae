// Httpclient fetches URLs with an ordinary http.Client whose transport is a Hearth cluster. The cluster chooses the
// host, TLS and the HTTP version; a URL gives only the path and the Host header.
//
// The sample bootstrap expects HTTP servers on ports 8001 and 8002 of 127.0.0.1:
//
//	python3 -m http.server -b 127.0.0.1 8001 &
//	python3 -m http.server -b 127.0.0.1 8002 &
//	go run ./examples/httpclient -c examples/httpclient/envoy.yaml -cluster web http://shop.example/
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/hearth/hearth/server"
)

func main() {
	config := flag.String("c", "envoy.yaml", "the Envoy bootstrap")
	cluster := flag.String("cluster", "web", "the cluster to send requests to")
	flag.Parse()
	if flag.NArg() == 0 {
		log.Fatal("usage: httpclient [-c BOOTSTRAP] [-cluster NAME] URL...")
	}
	if err := run(context.Background(), os.Stdout, *config, *cluster, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, config, cluster string, urls []string) error {
	boot, err := server.LoadBootstrap(config)
	if err != nil {
		return err
	}
	srv, err := server.New(boot, server.Options{})
	if err != nil {
		return err
	}
	defer srv.Close()
	if err := srv.Start(ctx); err != nil {
		return err
	}

	client := &http.Client{Transport: srv.Cluster(cluster), Timeout: 15 * time.Second}
	for _, url := range urls {
		if err := fetch(ctx, out, client, url); err != nil {
			return err
		}
	}
	return nil
}

func fetch(ctx context.Context, out io.Writer, client *http.Client, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	fmt.Fprintln(out, resp.Status)
	_, err = io.Copy(out, resp.Body)
	return err
}
