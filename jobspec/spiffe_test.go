package jobspec

import (
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
)

func TestSPIFFEDefaults(t *testing.T) {
	s := Blocks[SPIFFE](mustLoadTask(t, inTask("spiffe {}")))[0]
	must.Eq(t, []string{"spiffe://reconcile/shop/web/app", "reconcile", "default"}, []string{s.ID, s.TrustDomain, s.Leaf.Signer})
	must.Eq(t, []time.Duration{time.Hour, 5 * time.Minute}, []time.Duration{s.Leaf.TTL, s.JWTTTL})
}

func TestSPIFFEIDOfAnInstanceIsCheckedWhenItIsKnown(t *testing.T) {
	task := mustLoadTask(t, inTask(`spiffe { id = "spiffe://a/${NOMAD_ALLOC_INDEX}" }`))
	must.Eq(t, "spiffe://a/2", Blocks[SPIFFE](mustResolve(t, task, testInstance))[0].ID)
	_, diags := mustLoadTask(t, inTask(`spiffe { id = "spiffe://a/${NOMAD_ALLOC_NAME}" }`)).Resolve(testInstance)
	must.ErrorContains(t, diags, "may hold only letters")
}

func TestSPIFFEIsChecked(t *testing.T) {
	id := func(text string) string { return inTask(`spiffe { id = "` + text + `" } # here`) }
	federate := func(domain string, lines ...string) string {
		return inTask(block("spiffe", block(`federate "`+domain+`"`, lines...)))
	}
	header := func(src string) string { return strings.Replace(src, "\" {\nfile", "\" { # here\nfile", 1) }
	runChecks(t, []check{
		{"scheme", id("https://a/b"), `error: does not start with "spiffe://"`},
		{"no trust domain", id("spiffe:///b"), "error: has a trust domain that is empty"},
		{"upper case", id("spiffe://Example.org/b"), "error: only lower-case"},
		{"port", id("spiffe://a:80/b"), "error: only lower-case"},
		{"user", id("spiffe://me@a/b"), "error: only lower-case"},
		{"dot", id("spiffe://a./b"), "error: ends with a dot"},
		{"long trust domain", id("spiffe://" + strings.Repeat("a", 256) + "/b"), "error: longer than 255"},
		{"long", id("spiffe://a/" + strings.Repeat("b", 2038)), "error: longer than 2048"},
		{"no path", id("spiffe://a"), "error: has no path"},
		{"trailing slash", id("spiffe://a/b/"), "error: a part of its path that is empty"},
		{"dots", id("spiffe://a/../b"), "error: a part of its path"},
		{"query", id("spiffe://a/b?c"), "error: only letters"},
		{"fragment", id("spiffe://a/b#c"), "error: only letters"},
		{"escape", id("spiffe://a/b%20c"), "error: only letters"},
		{"default", inGroup(taskBlock("my app", "spiffe {} # here")), "error: Set id."},
		{"twice", inTask("spiffe {}\nspiffe {} # here"), "error: The first is at"},
		{"signer", inTask(`spiffe { signer = "x" } # here`), `error: No job declares a signer "x"`},
		{"DNS name", inTask(`spiffe { dns_names = ["a b"] } # here`), "error: is not a host name"},
		{"file in its place", inTask("spiffe {}\n" + templateTo(`"secrets/spiffe.sock" # here`)), "error: also written by the spiffe"},
		{"two signers", inJob(`signer "x" {}` + "\n" + taskBlock("a", "spiffe {}") + taskBlock("b", `spiffe { signer = "x" } # here`)), "warning: will not trust each other"},
		{"own domain", header(federate("reconcile", `file = "f"`)), "error: own trust domain"},
		{"domain as an ID", header(federate("spiffe://b", `file = "f"`)), "error: name alone"},
		{"file and url", header(federate("b", `file = "f"`, `url = "https://b"`)), "error: either file or url"},
		{"file and ca_file", header(federate("b", `file = "f"`, `ca_file = "c"`)), "error: this bundle is a file"},
		{"http", federate("b", `url = "http://b" # here`), "error: must start with https://"},
		{"password", federate("b", `url = "https://u:p@b" # here`), "error: cannot hold a user"},
		{"no first bundle", federate("b", `url = "https://b"`, `endpoint_id = "spiffe://b/s" # here`), "error: needs ca_file"},
	})
}

func FuzzSPIFFEIDsAreThoseOfGoSPIFFE(f *testing.F) {
	for _, seed := range []string{"spiffe://a.b/c/D_e-1", "spiffe://a", "spiffe://a/./b", "spiffe://A/b", "spiffe://a/b/", "spiffe://é/b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		domain, err := TrustDomainOf(text)
		id, theirs := spiffeid.FromString(text)
		if err == nil {
			must.NoError(t, theirs)
			must.Eq(t, id.TrustDomain().Name(), domain)
		} else if name := id.TrustDomain().Name(); theirs == nil && len(text) < maxTrustDomain {
			must.True(t, id.Path() == "" || strings.Contains("."+name+".", ".."))
		}
	})
}
