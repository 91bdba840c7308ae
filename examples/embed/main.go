// Embed sends one request through a cluster of the bootstrap in the current directory.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"

	"github.com/hearth/hearth/server"
)

func main() {
	boot, err := server.LoadBootstrap("envoy.yaml")
	check(err)
	srv, err := server.New(boot, server.Options{})
	check(err)
	defer srv.Close()
	check(srv.Start(context.Background())) // returns when the clusters are warm, or their deadlines have passed
	for _, late := range srv.Status().TimedOut {
		log.Print(late) // what it went on without; the log has said why
	}

	client := &http.Client{Transport: srv.Cluster("web")} // picks a host, pools, judges health
	resp, err := client.Get("http://web.example/ready")   // the URL gives the Host header and path
	check(err)
	defer resp.Body.Close()
	fmt.Println(resp.Status)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
