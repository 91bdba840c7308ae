package server_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/upstream"
)

// These are faults that were reported against Envoy and its control planes.

func TestF1_PartialEDSPushAfterSecondCDSPush(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.start(clustersOnly)
		r.set(cds, edsCluster("red", "0s", sdsSocket), edsCluster("blue", "0s", sdsSocket))
		r.add(eds, assignment("red", 1), assignment("blue", 2))
		changed := sdsSocket + ", connect_timeout: 9s"
		r.set(cds, edsCluster("red", "0s", changed), edsCluster("blue", "0s", changed))
		r.add(eds, assignment("red", 3))
		pass(time.Minute)
		r.wantReady(false)
		r.add(sds, testcert.NewCA().Issue("test").Secret("identity"))
		r.wantReady(true)
		r.wantPort("red", 3)
		r.wantPort("blue", 2)
	})
}

func TestF2_SlowControlPlaneWithTimeout(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.backend(1)
		r.start("cds_config: {ads: {}}, lds_config: {ads: {}}")
		pass(30*time.Second - time.Millisecond)
		r.wantReady(false)
		pass(time.Millisecond)
		r.wantReady(true)
		mentions(t, r.page("/init_dump"), "CDS", "LDS", "timed out")
		r.wantStat("cluster_manager.cds.init_fetch_timeout", 1)

		r.set(cds, staticCluster("red", 1))
		r.set(lds, httpListener("front", 80))
		r.add(rds, routes("front", "red"))
		same(t, "answer", "1", r.get(80))
	})
}

func TestF2_SlowControlPlaneWithoutTimeout(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.start(everything)
		pass(time.Minute)
		r.wantReady(false)
		r.wantPending("CDS", "LDS")
		mentions(t, r.log.String(), "start-up is waiting", "CDS waits for the first response")
	})
}

func TestF3_ServiceWithoutReplicas(t *testing.T) {
	for name, silent := range map[string]bool{"empty assignment": false, "no assignment": true} {
		t.Run(name, func(t *testing.T) {
			bothVariants(t, func(t *testing.T, r *rig) {
				r.start(clustersOnly)
				r.set(cds, edsCluster("red", "15s", ""), edsCluster("idle", "15s", ""))
				r.add(eds, assignment("red", 1))
				if r.wantReady(false); silent {
					pass(15 * time.Second)
				} else {
					r.add(eds, assignment("idle"))
				}
				r.wantReady(true)
				r.wantPort("red", 1)
				if _, err := r.srv.Cluster("idle").Pick(upstream.Hint{}); !errors.Is(err, upstream.ErrNoHealthyHost) {
					t.Errorf("picking from idle: got %v, want no healthy host", err)
				}
			})
		})
	}
}

func TestF4_ReconnectDuringWarmingAsksForCDS(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.start(clustersOnly)
		r.set(cds, edsCluster("red", "0s", ""))
		r.disconnect()
		pass(time.Minute)
		r.wantPending(`cluster "red"`)
		r.set(cds)
		r.wantReady(true)
		r.wantPending()
	})
}

func TestF5_ClusterEditWithoutFreshEndpoints(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.serving()
		r.set(cds, edsCluster("red", "15s", "connect_timeout: 9s"))
		pass(time.Second - time.Millisecond)
		r.wantPending(`cluster "red"`)
		r.wantPort("red", 1)
		pass(time.Millisecond)
		r.wantPending()
		r.wantStat("cluster.red.assignment_use_cached", 1)
		pass(time.Minute)
		r.wantPort("red", 1)
		mentions(t, r.page("/config_dump?resource=dynamic_active_clusters"), `"9s"`)
	})
}

func TestF6_NoPickFailsWhileAClusterIsReplaced(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.serving()
		red := r.srv.Cluster("red")
		for i := range 50 {
			var pickers sync.WaitGroup
			pickers.Go(func() { // races with the swap, whose grace ends at the same instant
				time.Sleep(time.Second)
				for range 2000 {
					pick, err := red.Pick(upstream.Hint{})
					if err != nil {
						t.Errorf("change %d: %v", i, err)
						return
					}
					pick.Done(upstream.Result{})
				}
			})
			r.set(cds, edsCluster("red", "15s", fmt.Sprintf("metadata: {filter_metadata: {test: {n: %d}}}", i)))
			if i%2 == 0 {
				r.add(eds, assignment("red", 1))
				r.wantPending()
				r.wantPort("red", 1)
			}
			pickers.Wait()
		}
		r.wantStat("cluster_manager.cluster_modified", 50)
	})
}

func TestF7_RemovedWarmingClusterIsGone(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.start(clustersOnly)
		r.set(cds, edsCluster("red", "0s", ""))
		r.set(cds)
		r.wantReady(true)
		r.wantPending()
		names, _ := r.subscription(eds)
		same(t, "EDS names", nil, names)
		same(t, "clusters", []string{"xds"}, r.srv.Clusters())
	})
}

func TestF14_BadCertificatePathRejectsOneCluster(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.start(clustersOnly)
		r.set(cds, staticCluster("bad", 1))
		bad := parse(staticCluster("bad"), `name: bad, transport_socket: {name: tls, typed_config: {
			"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext,
			common_tls_context: {validation_context: {trusted_ca: {filename: %q}}}}}`, t.TempDir()+"/absent.pem")
		mentions(t, r.push(cds, true, bad, staticCluster("blue", 2)), "bad", "trusted_ca", "absent.pem")
		r.wantPort("bad", 1)
		r.wantPort("blue", 2)
	})
}

func TestF19_MissingSecretDelaysOnlyItsCluster(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.serving()
		vault := parse(staticCluster("vault"), "name: vault, %s", sdsSocket)
		r.set(cds, vault)
		r.set(cds, vault, staticCluster("blue", 2))
		pass(time.Hour)
		r.wantPort("blue", 2)
		r.wantPending(`cluster "vault"`)
		mentions(t, r.log.String(), "still warming", "identity")
	})
}

func TestSecretIsTakenOnceItsFilesAppear(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		dir := t.TempDir()
		r.serving()
		r.set(cds, parse(staticCluster("vault"), "name: vault, %s", sdsSocket))
		issued := testcert.NewCA().Issue("vault.test").Secret("identity")
		files := parse(new(tlsv3.Secret), `name: identity,
			tls_certificate: {certificate_chain: {filename: %q}, private_key: {filename: %q}}`, dir+"/cert", dir+"/key")
		mentions(t, r.push(sds, true, files), "certificate_chain", "read again")
		pass(time.Minute)
		r.wantStat("sds.identity.update_success", 0)
		same(t, "lines in the log", 1, strings.Count(r.log.String(), "read again"))

		wantErr(t, os.WriteFile(dir+"/cert", []byte(issued.GetTlsCertificate().GetCertificateChain().GetInlineString()), 0o600))
		wantErr(t, os.WriteFile(dir+"/key", []byte(issued.GetTlsCertificate().GetPrivateKey().GetInlineString()), 0o600))
		pass(10 * time.Second)
		r.wantStat("sds.identity.update_success", 1)
	})
}

func TestF23_OneChangeAmongManyRebuildsOneCluster(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		var clusters []proto.Message
		for i := range 300 {
			clusters = append(clusters, staticCluster(fmt.Sprint("c", i), 1))
		}
		r.start(clustersOnly)
		r.set(cds, clusters...)
		kept := r.srv.Cluster("c0").Hosts()[0].Host
		clusters[7] = staticCluster("c7", 2)
		r.set(cds, clusters...)
		r.wantPort("c7", 2)
		r.wantStat("cluster_manager.cluster_modified", 1)
		if r.srv.Cluster("c0").Hosts()[0].Host != kept {
			t.Error("an unchanged cluster was rebuilt")
		}
	})
}
