package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// certs parses a PEM file, which may not exist yet.
func (s *site) certs(path string) []*x509.Certificate {
	s.t.Helper()
	var certs []*x509.Certificate
	for block, rest := pem.Decode([]byte(s.read(path))); block != nil; block, rest = pem.Decode(rest) {
		c, err := x509.ParseCertificate(block.Bytes)
		must.NoError(s.t, err)
		certs = append(certs, c)
	}
	return certs
}

// leaf waits for the certificate block of theTask with a name, and returns its leaf.
func (s *site) leaf(name string) *x509.Certificate {
	s.t.Helper()
	path := s.taskPath(theTask, "secrets/"+name+"/tls.crt")
	s.eventually(name+" is issued", func() bool { return len(s.certs(path)) > 0 })
	return s.certs(path)[0]
}

func (s *site) openssl(args ...string) string {
	s.t.Helper()
	cmd := exec.Command(servers.Require(s.t, "openssl"), args...)
	cmd.Dir = s.dir
	output, err := cmd.CombinedOutput()
	must.NoError(s.t, err, must.Sprintf("openssl %s: %s", strings.Join(args, " "), output))
	return string(output)
}

// It has the machine to itself: its margins are fractions of a 7-second life.
func TestNoHandshakeFailsAcrossSignerRotationsAndKills(t *testing.T) {
	nginx := servers.Require(t, "nginx")
	servers.Require(t, "curl")
	s := newSite(t)
	s.env = []string{"PATH=" + filepath.Dir(nginx) + ":" + os.Getenv("PATH")}
	log := func() string { return s.read(".reconcile/logs/mtls/web.0/client/stdout.0") }
	random := rand.New(rand.NewPCG(1, 2))

	r, kills := s.start("run", examplePath(t, "mtls.hcl")), 0
	s.eventually("the first handshake", func() bool { return log() != "" })
	for deadline := time.Now().Add(2 * patience); strings.Count(log(), "handshakes succeed") < 4; kills++ {
		must.True(t, time.Now().Before(deadline), must.Sprint("three rotations did not come: ", log()))
		time.Sleep(time.Duration(random.Int64N(int64(3 * time.Second)))) // picks the moment of a kill
		r.kill()
		r = s.start("run", examplePath(t, "mtls.hcl"))
	}
	must.StrNotContains(t, log(), "FAILED")
	must.Greater(t, 10, kills)
	server := s.awaitState("mtls/web.0/nginx", api.Running)
	must.Zero(t, server.Restarts)
	must.Eq(t, 0, r.interrupt())
}

func TestRotationByHandDeliversTrustBeforeItSigns(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := func(splay string) string {
		return oneGroup("", witness("t", "certificate \"c\" {}\nca_bundle \"roots\" {\nsigners = [\"default\"]\nchange_mode {\nmode = \"signal\"\nsplay = \""+splay+"\"\n}\n}"))
	}
	s.write("job.hcl", job("3000d"))
	s.start("run", "job.hcl")
	s.quiesce(theTask)
	first := s.leaf("c")

	s.do("rotate", "signer.default")
	s.do("rotate", "signer.default") // there is never more than one next key
	waiting := s.await("signer.default", "waits for the task", func(r api.Resource) bool { return len(r.WaitingFor) > 0 })
	must.Eq(t, []string{theTask}, waiting.WaitingFor)
	must.Eq(t, "delivering the next key", waiting.Step)
	must.Eq(t, api.Ready, waiting.State)
	for _, name := range []string{"local/roots.crt", "secrets/c/ca.crt"} {
		s.eventually(name+" has both roots", func() bool { return len(s.certs(s.taskPath(theTask, name))) == 2 })
	}
	must.True(t, first.Equal(s.leaf("c")))

	// A leaf that is renewed now still comes from the key that everyone trusts.
	s.do("rotate", "certificate.c")
	must.False(t, first.Equal(s.leaf("c")))
	must.Eq(t, first.AuthorityKeyId, s.leaf("c").AuthorityKeyId)

	s.write("job.hcl", job("0s"))
	s.do("reload")
	s.await("signer.default", "is in its grace time", func(r api.Resource) bool { return strings.Contains(r.Step, "grace") })
	s.awaitNote(theTask, "HUP", "")
}

func TestRevokeMovesEveryLeafAndThenDropsTheRoot(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("t", "certificate \"c\" {\nchange_mode = \"signal\"\n}")))
	r := s.start("run", "job.hcl")
	s.quiesce(theTask)
	leaked := s.leaf("c").AuthorityKeyId

	s.do("rotate", "--revoke", "signer.default")
	r.expect("dropped an old key of signer.default", 1)
	r.expect("signalled g/t with SIGHUP", 3) // the new root, the new leaf, and the old root gone
	roots := s.certs(s.taskPath(theTask, "secrets/c/ca.crt"))
	must.SliceLen(t, 1, roots)
	must.NotEq(t, leaked, roots[0].SubjectKeyId)
	must.NoError(t, s.leaf("c").CheckSignatureFrom(roots[0]))
}

func TestNamesFileReissuesOnlyItsCertificate(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("names", "\ufeffa.example\r\n# a comment\r\n\r\n10.0.0.1")
	s.write("job.hcl", oneGroup("", witness("t", "certificate \"named\" {\nnames_file = \"names\"\n}\ncertificate \"other\" {}")))
	s.start("run", "job.hcl")
	named, other := s.leaf("named"), s.leaf("other")
	must.Eq(t, []string{"a.example"}, named.DNSNames)
	must.Eq(t, "10.0.0.1", named.IPAddresses[0].String())

	s.write("names", "not a name\n")
	s.awaitStale(theTask+"/certificate.named", "line 1 is neither a host name nor an IP address")
	s.write("names", "10.0.0.1\nA.example\n") // the same names
	s.awaitState(theTask+"/certificate.named", api.Ready)
	must.True(t, named.Equal(s.leaf("named")))

	s.write("names", "*.b.example\nbücher.example\n")
	s.eventually("it has the new names", func() bool { return !named.Equal(s.leaf("named")) })
	must.Eq(t, []string{"*.b.example", "xn--bcher-kva.example"}, s.leaf("named").DNSNames)
	must.True(t, other.Equal(s.leaf("other")))
}

// makeCA writes NAME.crt and NAME.key, signed by the CA named by, or by itself.
func (s *site) makeCA(name, by string, extra ...string) {
	args := []string{
		"req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "30", "-subj", "/CN=" + name,
		"-keyout", name + ".key", "-out", name + ".crt", "-addext", "keyUsage=critical,keyCertSign",
	}
	if by != "" {
		args = append(args, "-CA", by+".crt", "-CAkey", by+".key")
	}
	s.openssl(append(args, extra...)...)
}

func TestOwnIntermediateIsServedWatchedAndChecked(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.makeCA("root", "")
	s.makeCA("first", "root")
	s.makeCA("second", "root")
	s.makeCA("plain", "root", "-addext", "basicConstraints=CA:FALSE")
	s.openssl("pkey", "-in", "first.key", "-aes256", "-passout", "pass:secret", "-out", "locked.key")
	expired, expiredKey := expiredCA(t)
	install := func(cert, key string) {
		s.write("ca/ca.key", key)
		s.write("ca/ca.crt", cert)
	}
	install(s.read("root.crt")+s.read("first.crt"), s.read("first.key"))
	s.write("job.hcl", oneGroup("signer \"own\" {\ncert_file = \"ca/ca.crt\"\nkey_file = \"ca/ca.key\"\n}",
		witness("t", "certificate \"c\" {\nsigner = \"own\"\nttl = \"90d\"\n}")))
	r := s.start("run", "job.hcl")
	leaf := s.leaf("c")
	file := func(name string) string { return s.taskPath(theTask, "secrets/c/"+name) }
	must.Eq(t, s.read("root.crt"), s.read(file("ca.crt")))
	must.SliceLen(t, 2, s.certs(file("tls.crt")))
	s.openssl("verify", "-x509_strict", "-CAfile", file("ca.crt"), "-untrusted", file("tls.crt"), file("tls.crt"))
	must.False(t, leaf.NotAfter.After(s.certs("root.crt")[0].NotAfter))

	// The two files change one after the other, so no key here makes a CA of another row's certificate.
	for want, files := range map[string][2]string{
		"is not a CA":       {s.read("plain.crt"), s.read("plain.key")},
		"does not match":    {s.read("first.crt"), s.read("second.key")},
		"key is encrypted":  {s.read("first.crt"), s.read("locked.key")},
		"expired at":        {expired, expiredKey},
		"no certificate in": {"junk", s.read("plain.key")},
	} {
		install(files[0], files[1])
		bad := s.await("signer.own", "says: "+want, func(r api.Resource) bool { return strings.Contains(r.Error, want) })
		must.Eq(t, api.Stale, bad.State)
		must.True(t, leaf.Equal(s.leaf("c")))
	}

	install(s.read("second.crt")+s.read("root.crt"), s.read("second.key"))
	r.expect("switched signer.own to its next key: its root is trusted already", 1)
	s.do("rotate", "certificate.c")
	must.Eq(t, "second", s.leaf("c").Issuer.CommonName)
	_, err := tls.LoadX509KeyPair(file("combined.pem"), file("combined.pem"))
	must.NoError(t, err)
}

func TestLeafEndsWithTheShortestLivedCertificateInItsChain(t *testing.T) {
	t.Parallel()
	for _, shortest := range []string{"root", "middle", "issuer"} {
		t.Run(shortest, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			var by, chain string
			for _, name := range []string{"root", "middle", "issuer"} {
				if name == shortest {
					s.makeCA(name, by, "-days", "10")
				} else {
					s.makeCA(name, by)
				}
				by, chain = name, chain+s.read(name+".crt")
			}
			s.write("chain.crt", chain)
			s.write("job.hcl", oneGroup("type = \"batch\"\nsigner \"own\" {\ncert_file = \"chain.crt\"\nkey_file = \"issuer.key\"\n}",
				shellTask("t", "true", "certificate \"c\" {\nsigner = \"own\"\nttl = \"20d\"\n}")))
			s.do("run", "job.hcl")
			must.Eq(t, s.certs(shortest + ".crt")[0].NotAfter, s.leaf("c").NotAfter)
		})
	}
}

func TestCAThatIsRenewedUnderItsOldNameIsToldApartByItsKey(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, age := range []string{"old", "new"} {
		s.makeCA(age+"-root", "", "-subj", "/CN=root")
		s.makeCA(age, "old-root", "-subj", "/CN=issuer")
	}
	install := func(name string, chain ...string) {
		text := s.read(name + ".crt")
		for _, parent := range chain {
			text += s.read(parent + ".crt")
		}
		s.write("ca.key", s.read(name+".key"))
		s.write("ca.crt", text)
	}
	roots := func() []*x509.Certificate { return s.certs(s.taskPath(theTask, "secrets/c/ca.crt")) }
	install("old", "new-root", "old-root")
	s.write("job.hcl", oneGroup("signer \"own\" {\ncert_file = \"ca.crt\"\nkey_file = \"ca.key\"\n}",
		witness("t", "certificate \"c\" {\nsigner = \"own\"\nttl = \"1m\"\nrenew_after = \"2s\"\n}")))
	s.start("run", "job.hcl")
	must.NoError(t, s.leaf("c").CheckSignatureFrom(s.certs("old.crt")[0]))
	must.Eq(t, s.read("old-root.crt"), s.read(s.taskPath(theTask, "secrets/c/ca.crt")))

	install("new", "old-root")
	s.eventually("the leaf moves to the new key", func() bool { return s.leaf("c").CheckSignatureFrom(s.certs("new.crt")[0]) == nil })

	// A root is not trusted already just because one of its name is.
	install("new-root")
	s.await("signer.own", "is in its grace time", func(r api.Resource) bool { return strings.Contains(r.Step, "grace") })
	must.SliceLen(t, 2, roots())
	must.NoError(t, s.leaf("c").CheckSignatureFrom(s.certs("new.crt")[0]))
}

func TestBundleIsSortedAndHoldsNoDuplicates(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.makeCA("extra", "")
	s.write("twice.crt", s.read("extra.crt")+s.read("extra.crt"))
	s.write("job.hcl", oneGroup("signer \"a\" {}\nsigner \"b\" {}", witness("t", `
ca_bundle "one" {
  signers = ["a", "b"]
  files   = ["extra.crt", "twice.crt"]
}
ca_bundle "two" {
  signers     = ["b", "a"]
  files       = ["twice.crt"]
  destination = "local/ssl/two.pem"
}`)))
	s.start("run", "job.hcl")
	s.quiesce(theTask)
	must.SliceLen(t, 3, s.certs(s.taskPath(theTask, "local/one.crt")))
	must.Eq(t, s.read(s.taskPath(theTask, "local/one.crt")), s.read(s.taskPath(theTask, "local/ssl/two.pem")))
}

func TestOwnCACanBePutBackUnlessItWasRevoked(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.makeCA("root", "")
	s.makeCA("a", "root")
	s.makeCA("b", "root")
	install := func(name string) {
		s.write("ca.key", s.read(name+".key"))
		s.write("ca.crt", s.read(name+".crt")+s.read("root.crt"))
	}
	signs := func(name string) {
		s.eventually(name+" signs", func() bool {
			s.try("rotate", "certificate.c")
			return s.leaf("c").Issuer.CommonName == name
		})
	}
	s.write("job.hcl", oneGroup("signer \"own\" {\ncert_file = \"ca.crt\"\nkey_file = \"ca.key\"\n}", witness("t", "certificate \"c\" {\nsigner = \"own\"\n}")))
	for _, name := range []string{"a", "b", "a"} {
		install(name)
		r := s.start("run", "job.hcl")
		signs(name)
		r.kill()
	}

	r := s.start("run", "job.hcl")
	s.awaitState("signer.own", api.Ready)
	output, code := s.try("rotate", "--revoke", "signer.own")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "is revoked; put a new one in cert_file")
	s.makeCA("c", "root")
	install("c")
	r.expect("dropped an old key of signer.own", 2)
	must.Eq(t, "c", s.leaf("c").Issuer.CommonName)
	install("a")
	s.await("signer.own", "refuses it", func(r api.Resource) bool { return strings.Contains(r.Error, "is revoked") })
	signs("c")
}

func TestKeyOfAnAlgorithmThatIsNoLongerUsedIsWithdrawn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := func(algorithm string) string {
		return oneGroup("", witness("t", "identity {\nttl = \"3s\"\nalgorithm = \""+algorithm+"\"\n}"))
	}
	s.write("job.hcl", job("RS256"))
	r := s.start("run", "job.hcl")
	s.awaitState(theTask, api.Running)
	s.write("job.hcl", job("ES256"))
	s.do("reload")
	r.expect("withdrew the keys of issuer.RS256", 1)
	must.StrNotContains(t, r.output(), "issuer.ES256: no job")
}
