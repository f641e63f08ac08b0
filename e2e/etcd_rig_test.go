package e2e

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"slices"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// fleet is hosts that share one etcd.
type fleet struct {
	t    *testing.T
	etcd *servers.Etcd
	key  string
}

// fleetHost is a site with the fleet's key and a job file.
type fleetHost struct {
	*site
	name   string
	url    string
	engine *run
}

func newFleet(t *testing.T) *fleet {
	t.Helper()
	return &fleet{t: t, etcd: servers.StartEtcd(t, 3), key: newFleetKey()}
}

func newFleetKey() string {
	key := make([]byte, 32)
	_, _ = rand.Read(key)
	return base64.StdEncoding.EncodeToString(key)
}

func (f *fleet) host(name, job string) *fleetHost {
	f.t.Helper()
	h := &fleetHost{site: newSite(f.t), name: name, url: f.etcd.URL("fleet")}
	h.write("shared.key", f.key)
	h.write("job.hcl", job)
	return h
}

// launch starts n hosts at once, and waits until each has joined.
func (f *fleet) launch(n int, job string, flags ...string) []*fleetHost {
	f.t.Helper()
	hosts := make([]*fleetHost, n)
	for i := range hosts {
		hosts[i] = f.host(fmt.Sprint("h", i), job)
	}
	for _, h := range hosts {
		h.boot(flags...)
	}
	for _, h := range hosts {
		h.engine.expect("joined", 1)
	}
	return hosts
}

// onStore adds the flags that name the fleet's store.
func (h *fleetHost) onStore(args ...string) []string {
	return slices.Concat(args, []string{"--store", h.url, "--key-file", "shared.key", "--node", h.name})
}

func (h *fleetHost) boot(flags ...string) *run {
	h.t.Helper()
	h.engine = h.start(h.onStore(append([]string{"run", "job.hcl"}, flags...)...)...)
	return h.engine
}

func (h *fleetHost) nodes() map[string]api.Node {
	h.t.Helper()
	var document struct{ Nodes []api.Node }
	if output, code := h.try("status", "--all-nodes", "--json"); code == 0 {
		must.NoError(h.t, json.Unmarshal([]byte(output), &document))
	}
	nodes := map[string]api.Node{}
	for _, n := range document.Nodes {
		nodes[n.Name] = n
	}
	return nodes
}

// fleetTask is the task of fleetJob.
const fleetTask = "j/g.0/t"

// fleetJob has a witness with the certificate "c" of the signer "s", and a token.
func fleetJob(signer, certificate, more string) string {
	return oneGroup("signer \"s\" {\n"+signer+"\n}", witness("t", `certificate "c" {
  signer      = "s"
  dns_names   = ["localhost"]
  change_mode = "signal"
`+certificate+`
}
identity {
  file = true
  ttl  = "10s"
}
`+more))
}

const fleetVariable = `template {
  destination = "local/value"
  data        = "{{ with nomadVar \"app\" }}{{ .k }}{{ end }}"
  change_mode = "restart"
}
`

// certificates waits for a file of the certificate "c", and returns what it holds.
func (h *fleetHost) certificates(name string) (certs []*x509.Certificate) {
	h.t.Helper()
	var text []byte
	h.eventually(name+" exists", func() bool {
		text = []byte(h.read(h.taskPath(fleetTask, "secrets/c/"+name)))
		return len(text) > 0
	})
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		cert, err := x509.ParseCertificate(block.Bytes)
		must.NoError(h.t, err)
		certs = append(certs, cert)
	}
	return certs
}

func (h *fleetHost) leaf() *x509.Certificate { return h.certificates("tls.crt")[0] }

func fleetCount(hosts []*fleetHost, text string) (n int) {
	for _, h := range hosts {
		n += h.engine.count(text)
	}
	return n
}
