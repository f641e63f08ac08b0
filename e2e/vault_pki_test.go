package e2e

import (
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

const (
	corpSigner = "signer \"corp\" {\nvault {\nmount = \"pki\"\nrole = \"web\"\n}\n}"
	corpLeaf   = theTask + "/certificate.c"
	vaultSign  = "/v1/pki/sign/web"
)

// corpCertificate returns the block "c", which corpSigner signs.
func corpCertificate(attributes ...string) string {
	return "certificate \"c\" {\nsigner = \"corp\"\ndns_names = [\"web.corp.test\"]\n" + strings.Join(attributes, "\n") + "\n}\n"
}

// newPKISite has the role "web" in the mount "pki", which has no issuer yet. Tasks that log
// in may sign with it and revoke.
func newPKISite(t *testing.T, role vaultFields) *vaultSite {
	t.Helper()
	v := newVaultSite(t, nil)
	v.vault.Write("sys/policies/acl/app", vaultFields{"policy": `
path "pki/sign/web" { capabilities = ["update"] }
path "pki/revoke"   { capabilities = ["update"] }`})
	v.mountPKI("pki")
	fields := vaultFields{"allowed_domains": "corp.test", "allow_subdomains": true, "key_type": "ec", "allowed_uri_sans": "spiffe://*"}
	for name, value := range role {
		fields[name] = value
	}
	v.vault.Write("pki/roles/web", fields)
	return v
}

func (v *vaultSite) mountPKI(path string) {
	v.vault.Write("sys/mounts/"+path, vaultFields{"type": "pki", "config": vaultFields{"max_lease_ttl": "87600h"}})
}

// newRoot makes a root the default issuer of a mount.
func (v *vaultSite) newRoot(mount, name, ttl string) {
	v.vault.Write(mount+"/root/generate/internal", vaultFields{"common_name": name, "issuer_name": name, "key_type": "ec", "ttl": ttl})
	v.vault.Write(mount+"/config/issuers", vaultFields{"default": name})
}

func (v *vaultSite) useEngineToken() {
	v.env = append(v.env, "VAULT_TOKEN="+v.vault.NewToken(vaultFields{"policies": []string{"app"}}))
}

// nextLeaf waits for the certificate "c" to be another than old.
func (s *site) nextLeaf(old *x509.Certificate) *x509.Certificate {
	s.t.Helper()
	s.eventually("the leaf is replaced", func() bool { return !s.leaf("c").Equal(old) })
	return s.leaf("c")
}

func TestVaultSignsOnceForAllInstancesWithTheirLogin(t *testing.T) {
	t.Parallel()
	v := newPKISite(t, vaultFields{"max_ttl": "2h"})
	v.newRoot("pki", "one", "8760h")
	login := "vault {\nrole = \"app\"\nnamespace = \"team\"\nchange_mode = \"noop\"\n}\n"
	v.write("job.hcl", oneGroup(corpSigner, "count = 3\n"+witness("t", login+
		corpCertificate(`ttl = "30d"`, `ip_addresses = ["127.0.0.1"]`, `uris = ["spiffe://corp.test/web"]`, "reuse_key = true"))))
	must.StrContains(t, v.do("plan", "job.hcl"), "certificate.c")
	must.Zero(t, v.proxy.count("/"))

	r := v.run()
	v.awaitState("j/g.2/t", api.Running)
	v.quiesce(theTask)
	leaf, file := v.leaf("c"), func(name string) string { return v.taskPath(theTask, "secrets/c/"+name) }
	v.openssl("verify", "-verify_hostname", "web.corp.test", "-verify_ip", "127.0.0.1", "-CAfile", file("ca.crt"), file("tls.crt"))
	must.SliceLen(t, 1, v.certs(file("tls.crt")))
	must.Eq(t, "spiffe://corp.test/web", leaf.URIs[0].String())
	must.Eq(t, v.read(file("tls.crt")), v.read(v.taskPath("j/g.2/t", "secrets/c/tls.crt")))
	for _, request := range v.proxy.seen("/v1/pki/") {
		must.Eq(t, "team", request.namespace)
		must.StrNotContains(t, request.body, "PRIVATE KEY")
	}

	// The role has cut 30 days to 2 hours, and renewal follows that.
	status := v.awaitState(corpLeaf, api.Ready)
	must.Between(t, 75*time.Minute, status.NextAt.Sub(status.IssuedAt), 81*time.Minute)
	must.StrContains(t, v.do("status", "signer.corp"), "check in")
	must.StrContains(t, v.do("plan", "--until", "5h"), "renew")

	r.kill()
	v.run()
	v.awaitState(theTask, api.Running)
	v.do("reload")
	v.awaitState(corpLeaf, api.Ready)
	must.Eq(t, 1, v.proxy.count(vaultSign))

	// A token that Vault has forgotten costs a login, and is no denial.
	v.vault.Write("auth/token/revoke", vaultFields{"token": v.read(v.taskPath(theTask, "secrets/vault_token"))})
	v.do("rotate", "certificate.c")
	renewed := v.nextLeaf(leaf)
	must.Eq(t, leaf.RawSubjectPublicKeyInfo, renewed.RawSubjectPublicKeyInfo)
	v.awaitState(corpLeaf, api.Ready)
	must.SliceLen(t, 3, v.vault.List("pki/certs")) // with the root
}

func TestVaultIntermediateThatLacksItsRootAndNearsItsEnd(t *testing.T) {
	t.Parallel()
	v := newPKISite(t, nil)
	v.useEngineToken()
	v.mountPKI("top")
	v.newRoot("top", "root", "8760h")
	request := v.vault.Call("pki/intermediate/generate/internal", vaultFields{"common_name": "issuing", "key_type": "ec"})
	signed := v.vault.Call("top/root/sign-intermediate", vaultFields{"csr": request["csr"], "common_name": "issuing", "ttl": "3h"})
	v.vault.Write("pki/intermediate/set-signed", vaultFields{"certificate": signed["certificate"]})
	v.write("job.hcl", oneGroup(corpSigner, witness("t", corpCertificate())))
	v.start("run", "--secret-refresh", "200ms", "--listen", v.listen, "job.hcl")
	v.quiesce(theTask)

	file := func(name string) string { return v.taskPath(theTask, "secrets/c/"+name) }
	chain := v.certs(file("tls.crt"))
	must.SliceLen(t, 2, chain)
	must.Eq(t, chain[1].NotAfter, chain[0].NotAfter)
	must.True(t, chain[1].Equal(v.certs(file("ca.crt"))[0]))
	signer := v.awaitState("signer.corp", api.Ready)
	must.Eq(t, chain[1].NotAfter, signer.ExpiresAt.UTC())
	must.StrContains(t, v.do("status"), "the root is missing")

	v.vault.Write("pki/issuers/import/cert", vaultFields{"pem_bundle": signed["issuing_ca"]})
	v.eventually("the root is trusted", func() bool { return len(v.certs(file("ca.crt"))) == 2 })
	v.openssl("verify", "-CAfile", file("ca.crt"), "-untrusted", file("tls.crt"), file("tls.crt"))
	must.SliceEmpty(t, v.status()["signer.corp"].Notes)

	// An outage, and then a role that no longer has the name, each leave the leaf in place.
	v.proxy.set(vaultUnavailable)
	v.do("rotate", "certificate.c")
	v.awaitStale(corpLeaf, "unreachable")
	v.vault.Write("pki/roles/web", vaultFields{"allowed_domains": "other.test", "key_type": "ec"})
	v.proxy.set(vaultUp)
	v.awaitStale(corpLeaf, "not allowed by this role")
	v.eventually("the metrics have the error, the next attempt and the expiry", func() bool {
		scrape, err := http.Get("http://" + v.listen + "/metrics")
		must.NoError(t, err)
		defer scrape.Body.Close()
		text, err := io.ReadAll(scrape.Body)
		must.NoError(t, err)
		return regexp.MustCompile(`(?s)certificate_error\{[^\n]*not allowed by this role.*expiry_timestamp_seconds\{address="j/.*next_attempt_timestamp_seconds\{address="j/`).Match(text)
	})
	must.True(t, chain[0].Equal(v.leaf("c")))
}

func TestVaultSignerThatDeniesFailsTheFirstStart(t *testing.T) {
	t.Parallel()
	v := newPKISite(t, nil)
	v.newRoot("pki", "one", "8760h")
	v.env = append(v.env, "VAULT_TOKEN="+v.vault.NewToken(vaultFields{"policies": []string{"default"}}))
	v.write("job.hcl", oneGroup(corpSigner, witness("t", corpCertificate())))
	output, code := v.try("run", "job.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "Vault refuses to sign at pki/sign/web for the engine's VAULT_TOKEN")
	must.SliceEmpty(t, v.journal(theTask, ""))
}

// It runs the example with Vault in place of its own signer.
func TestNoHandshakeFailsAcrossAVaultIssuerRotation(t *testing.T) {
	nginx := servers.Require(t, "nginx")
	servers.Require(t, "curl")
	t.Parallel()
	v := newPKISite(t, vaultFields{"allow_any_name": true})
	v.useEngineToken()
	v.env = append(v.env, "PATH="+filepath.Dir(nginx)+":"+os.Getenv("PATH"))
	v.newRoot("pki", "root-0", "8760h")
	example := v.read(examplePath(t, "mtls.hcl"))
	v.write("job.hcl", strings.Replace(example, "ttl = var.signer_ttl", `vault { role = "web" }`, 1))
	log := func() string { return v.read(".reconcile/logs/mtls/web.0/client/stdout.0") }
	awaitRoot := func(n int) {
		v.eventually("handshakes succeed under a new root", func() bool { return strings.Contains(log(), fmt.Sprintf("CN=root-%d", n)) })
	}

	// With so slow a refresh, it is a leaf that brings the news of a root.
	args := []string{"run", "--secret-refresh", "1h", "--var", "leaf_ttl=30s", "job.hcl"}
	r := v.start(args...)
	awaitRoot(0)
	v.newRoot("pki", "root-1", "8760h")
	awaitRoot(1)
	must.StrNotContains(t, log(), "FAILED")
	must.StrNotContains(t, r.output(), "lag in trusting")
	must.Zero(t, v.awaitState("mtls/web.0/nginx", api.Running).Restarts)
	must.Eq(t, 0, r.interrupt())
}

func (v *vaultSite) isRevoked(c *x509.Certificate) bool {
	serial := strings.ReplaceAll(fmt.Sprintf("% x", c.SerialNumber.Bytes()), " ", ":")
	return slices.Contains(v.vault.List("pki/certs/revoked"), serial)
}

func TestRevokeEndsEveryLeafOfAKeyAndOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	v := newPKISite(t, nil)
	v.useEngineToken()
	v.newRoot("pki", "one", "8760h")
	v.write("job.hcl", oneGroup(corpSigner, "count = 2\n"+witness("t", corpCertificate("reuse_key = true")+`certificate "own" {}`)))
	r := v.start("run", "job.hcl")
	v.awaitState("j/g.1/t", api.Running)
	v.quiesce(theTask)
	first := v.leaf("c")
	v.do("rotate", corpLeaf)
	second := v.nextLeaf(first)

	must.Eq(t, "revoking j/g.0/t/certificate.c\nrevoking j/g.1/t/certificate.c\n", v.do("revoke", "certificate.c"))
	must.True(t, v.isRevoked(first) && v.isRevoked(second))
	third := v.nextLeaf(second)
	must.NotEq(t, second.RawSubjectPublicKeyInfo, third.RawSubjectPublicKeyInfo)
	must.Eq(t, 3, v.proxy.count(vaultSign))

	for address, want := range map[string]string{"certificate.own": "rotate --revoke signer.default", "signer.corp": "no certificate to revoke"} {
		output, code := v.try("revoke", address)
		must.Eq(t, 1, code)
		must.StrContains(t, output, want)
	}

	v.proxy.set(vaultUnavailable)
	must.StrContains(t, v.do("revoke", corpLeaf), "later: revoking the certificate with serial number")
	r.kill()
	v.proxy.set(vaultUp)
	v.start("run", "job.hcl")
	fourth := v.nextLeaf(third)
	v.awaitState(corpLeaf, api.Ready)
	must.True(t, v.isRevoked(third))
	must.False(t, v.isRevoked(fourth))
	must.NotEq(t, third.RawSubjectPublicKeyInfo, fourth.RawSubjectPublicKeyInfo)
}

func TestALeakedVaultRootLeavesTheBundles(t *testing.T) {
	t.Parallel()
	v := newPKISite(t, nil)
	v.useEngineToken()
	v.newRoot("pki", "one", "8760h")
	v.write("job.hcl", oneGroup(corpSigner, witness("t", corpCertificate())))
	v.start("run", "job.hcl")
	v.quiesce(theTask)
	must.StrContains(t, v.do("rotate", "--revoke", "signer.corp"), "give the CA a new one")
	v.newRoot("pki", "two", "8760h")
	v.eventually("the old root is dropped", func() bool {
		roots := v.certs(v.taskPath(theTask, "secrets/c/ca.crt"))
		return len(roots) == 1 && roots[0].Subject.CommonName == "two"
	})
	must.Eq(t, "two", v.leaf("c").Issuer.CommonName)
	v.awaitState("signer.corp", api.Ready)
}

func TestIssueAsksVaultWithTheCallersToken(t *testing.T) {
	t.Parallel()
	v := newPKISite(t, vaultFields{"max_ttl": "1h"})
	v.newRoot("pki", "one", "8760h")
	v.write("job.hcl", oneGroup(corpSigner, witness("t", `ca_bundle "b" { signers = ["corp"] }`)))
	v.start("run", "job.hcl")
	v.quiesce(theTask)
	must.Eq(t, v.read(v.taskPath(theTask, "local/b.crt")), v.do("bundle"))
	output, code := v.try("issue", "alice.corp.test")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "VAULT_TOKEN")

	v.useEngineToken() // too late for the engine
	output, _ = v.try("issue", "alice.other.test")
	must.StrContains(t, output, "not allowed by this role")
	v.newRoot("pki", "two", "8760h")
	must.StrContains(t, v.do("issue", "--out", "alice", "alice.corp.test"), "its root is new")
	v.openssl("verify", "-purpose", "sslclient", "-CAfile", v.path("alice/ca.crt"), v.path("alice/tls.crt"))
	must.Less(t, time.Hour+time.Second, time.Until(v.certs(v.path("alice/tls.crt"))[0].NotAfter))
	v.eventually("the task trusts it", func() bool { return v.read(v.taskPath(theTask, "local/b.crt")) == v.read("alice/ca.crt") })
}

func TestTheKeyIsOfTheTypeThatTheRoleRequiresUnlessTheJobNamesOne(t *testing.T) {
	t.Parallel()
	v := newPKISite(t, nil)
	v.useEngineToken()
	v.newRoot("pki", "one", "8760h")
	v.vault.Write("pki/roles/web", vaultFields{"allow_any_name": true}) // and all else as Vault has it
	v.write("job.hcl", oneGroup(corpSigner, witness("t", corpCertificate())))
	v.start("run", "job.hcl")
	v.quiesce(theTask)
	leaf := v.leaf("c")
	must.Eq(t, x509.RSA, leaf.PublicKeyAlgorithm)
	v.do("rotate", corpLeaf)
	leaf = v.nextLeaf(leaf)
	must.Eq(t, 3, v.proxy.count(vaultSign)) // only the first was refused

	for role, want := range map[string]x509.PublicKeyAlgorithm{"ec": x509.ECDSA, "ed25519": x509.Ed25519} {
		v.vault.Write("pki/roles/web", vaultFields{"allow_any_name": true, "key_type": role, "key_bits": map[string]int{"ec": 384}[role]})
		v.do("rotate", corpLeaf)
		leaf = v.nextLeaf(leaf)
		must.Eq(t, want, leaf.PublicKeyAlgorithm)
		v.do("issue", "alice")
		must.Eq(t, want, v.certs(v.path("alice/tls.crt"))[0].PublicKeyAlgorithm)
	}
	v.write("job.hcl", oneGroup(corpSigner, witness("t", corpCertificate(`key_type = "ecdsa-p256"`))))
	v.do("reload")
	v.awaitStale(corpLeaf, "role requires")
	must.True(t, leaf.Equal(v.leaf("c")))
}

func TestANewVaultRootReachesEveryHostBeforeAnyUsesIt(t *testing.T) {
	t.Parallel()
	v, f := newPKISite(t, vaultFields{"allow_any_name": true}), newFleet(t)
	v.useEngineToken()
	v.newRoot("pki", "one", "8760h")
	job := fleetJob(`vault { role = "web" }`, "", "")
	renewing, other := f.host("renewing", job), f.host("other", job)
	for _, h := range []*fleetHost{renewing, other} {
		h.env = append(h.env, v.env...)
		h.boot("--secret-refresh", "1h").expect("joined", 1)
		h.quiesce(fleetTask)
	}

	other.freeze(other.engine.cmd.Process.Pid)
	v.newRoot("pki", "two", "8760h")
	renewing.do("rotate", "certificate.c")
	renewing.await("signer.s", "waits for the other host", func(r api.Resource) bool { return strings.Contains(strings.Join(r.WaitingFor, " "), "other") })
	must.Eq(t, "one", renewing.leaf().Issuer.CommonName)
	other.engine.signal(syscall.SIGCONT)
	renewing.eventually("the leaf moves", func() bool { return renewing.leaf().Issuer.CommonName == "two" })
	must.SliceLen(t, 2, other.certificates("ca.crt"))
	must.Eq(t, "one", other.leaf().Issuer.CommonName)
}
