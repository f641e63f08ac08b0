package vm

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

// promise is one kind of change that must survive a power cut once it is acknowledged. It
// remembers on the host what the guest has acknowledged, and what a cut left in doubt.
type promise interface {
	// change makes one change, and returns when it is acknowledged or the guest is off.
	change(g *guest) error

	// check runs after each boot, once the engine has settled.
	check(g *guest, s status)
}

// promiseOfFiles is also checked before the engine starts, as that would repair the files.
type promiseOfFiles interface{ checkFiles(g *guest) }

// padding spreads a value over several blocks of the disk.
var padding = strings.Repeat("0123456789", 1000)

// counter is a value that only grows.
type counter struct{ acknowledged, tried int }

// next runs a script that sets the value to $n.
func (c *counter) next(g *guest, script string) error {
	c.tried++
	_, err := g.try(fmt.Sprintf("n=%d\n%s", c.tried, script))
	if err == nil {
		c.acknowledged = c.tried
	}
	return err
}

func (c *counter) expect(g *guest, what, found string) {
	g.t.Helper()
	n, err := strconv.Atoi(found)
	must.NoError(g.t, err, must.Sprint(what))
	must.Between(g.t, c.acknowledged, n, c.tried, must.Sprint(what))
}

// variable is acknowledged when `var put` returns.
type variable struct{ counter }

func (v *variable) change(g *guest) error { return v.next(g, "reconcile var put counter n=$n") }

func (v *variable) check(g *guest, _ status) {
	if v.acknowledged > 0 {
		v.expect(g, "the variable", g.sh("reconcile var get counter n"))
	}
}

// newDataDir is a variable for which `var put` has to make a data directory, a store and its key.
type newDataDir struct {
	counter
	checked int
}

func (d *newDataDir) change(g *guest) error {
	return d.next(g, "reconcile var put --data-dir /var/lib/new/$n counter n=$n")
}

func (d *newDataDir) check(g *guest, _ status) {
	for d.checked < d.tried {
		d.checked++
		n := strconv.Itoa(d.checked)
		if d.checked > d.acknowledged { // what was cut short must not be in the way
			g.sh("reconcile var put --data-dir /var/lib/new/" + n + " counter n=" + n)
		} else {
			must.Eq(g.t, n, g.sh("reconcile var get --data-dir /var/lib/new/"+n+" counter n"))
		}
	}
}

// installedTemplate is acknowledged when its service is told of it.
type installedTemplate struct {
	counter
	exists bool
}

func (f *installedTemplate) change(g *guest) error {
	return f.next(g, `reconcile var put template n=$n; until grep -qsx $n /run/told.n; do sleep 0.2; done`)
}

func (f *installedTemplate) checkFiles(g *guest) {
	if f.exists {
		n, rest, _ := strings.Cut(g.sh("cat /srv/conf"), "\n")
		must.True(g.t, rest == padding, must.Sprintf("the installed file has %d of its %d bytes", len(rest), len(padding)))
		f.expect(g, "the installed file", n)
	}
}

func (f *installedTemplate) check(g *guest, _ status) {
	f.exists = true
	f.checkFiles(g)
}

// installedCertificate is acknowledged when its service is told of it.
type installedCertificate struct {
	acknowledged []string // oldest first
	inDoubt      bool     // a newer one may have been issued
}

func (c *installedCertificate) change(g *guest) error {
	c.inDoubt = true
	told, err := g.try(`rm -f /run/told.crt; reconcile rotate certificate.site >/dev/null
		until [ -e /run/told.crt ]; do sleep 0.2; done; cat /run/told.crt`)
	if err == nil {
		c.acknowledged, c.inDoubt = append(c.acknowledged, told), false
	}
	return err
}

// read returns the installed certificate, which must be whole and no older than the last one acknowledged.
func (c *installedCertificate) read(g *guest) string {
	files := strings.Split(g.sh(`cd /srv/tls; cat tls.crt; echo @; cat tls.key; echo @; cat combined.pem`), "\n@\n")
	must.Len(g.t, 3, files, must.Sprint("an installed file is empty"))
	certificate, key, combined := files[0], files[1], files[2]
	_, err := tls.X509KeyPair([]byte(certificate), []byte(key))
	must.NoError(g.t, err)
	must.Eq(g.t, key+"\n"+certificate, combined)
	if i := slices.Index(c.acknowledged, certificate); i >= 0 {
		must.Eq(g.t, len(c.acknowledged)-1, i, must.Sprint("an older certificate is back"))
	} else {
		must.True(g.t, c.inDoubt || len(c.acknowledged) == 0, must.Sprint("a certificate was issued needlessly"))
	}
	return certificate
}

func (c *installedCertificate) checkFiles(g *guest) {
	if len(c.acknowledged) > 0 {
		c.read(g)
	}
}

func (c *installedCertificate) check(g *guest, _ status) {
	if certificate := c.read(g); !slices.Contains(c.acknowledged, certificate) {
		c.acknowledged = append(c.acknowledged, certificate)
	}
	c.inDoubt = false
}

// newSigner is acknowledged when `bundle` prints its root.
type newSigner struct {
	declared  int
	unchecked map[int]string // roots
}

func (n *newSigner) job() string {
	var signers, names []string
	for i := range n.declared + 1 {
		signers, names = append(signers, fmt.Sprintf(`signer "s%d" {}`, i)), append(names, fmt.Sprintf(`"s%d"`, i))
	}
	return fmt.Sprintf(`job "signers" {
  signer "leaky" {}
  %s
  task "t" {
    driver = "external"
    ca_bundle "all" { signers = [%s] }
  }
}`, strings.Join(signers, "\n"), strings.Join(names, ","))
}

func (n *newSigner) change(g *guest) error {
	n.declared++
	if _, err := g.run(writing("/run/jobs/signer.hcl", n.job())); err != nil {
		return err
	}
	root, err := g.try(fmt.Sprintf("reconcile reload >/dev/null; until reconcile bundle s%d; do sleep 0.2; done", n.declared))
	if err == nil {
		n.unchecked[n.declared] = root
	}
	return err
}

func (n *newSigner) check(g *guest, _ status) {
	for i, root := range n.unchecked {
		must.Eq(g.t, root, g.sh(fmt.Sprintf("reconcile issue --signer s%d --out /run/s%[1]d alice >/dev/null; cat /run/s%[1]d/ca.crt", i)))
	}
	n.unchecked = map[int]string{}
}

// stop is acknowledged when `stop ADDRESS` returns, and so is the `start` that undoes it.
type stop struct{ stopped, inDoubt bool }

func (p *stop) change(g *guest) error {
	script := "reconcile stop idle"
	if p.inDoubt = true; p.stopped {
		script = "reconcile start idle"
	}
	_, err := g.try(script)
	if err == nil {
		p.stopped, p.inDoubt = !p.stopped, false
	}
	return err
}

func (p *stop) check(g *guest, s status) {
	state := s["j/g.0/idle"].State
	if p.inDoubt {
		p.stopped, p.inDoubt = state == api.Stopped, false
	}
	if p.stopped {
		must.Eq(g.t, api.Stopped, state)
	} else {
		must.Eq(g.t, api.Running, state)
	}
}

// revocation is acknowledged when `rotate --revoke` returns.
type revocation struct {
	address string
	list    string // a script that prints a line for each key that is trusted

	revoked []string
	trusted []string // nil while a revocation may be under way
}

// awaitKeys returns the trusted keys, once none of them is revoked.
func (r *revocation) awaitKeys(g *guest) (keys []string, err error) {
	for deadline := time.Now().Add(patience / 2); time.Now().Before(deadline); time.Sleep(time.Second) {
		text, err := g.try(r.list)
		if err != nil {
			return nil, err
		}
		if keys = strings.Split(text, "\n"); !slices.ContainsFunc(keys, func(k string) bool { return slices.Contains(r.revoked, k) }) {
			return keys, nil
		}
	}
	return nil, fmt.Errorf("%s still has a revoked key among %q", r.address, keys)
}

func (r *revocation) change(g *guest) error {
	keys, err := r.awaitKeys(g)
	if err != nil {
		return err
	}
	r.trusted = nil
	if _, err = g.try("reconcile rotate --revoke " + r.address); err == nil {
		r.revoked = append(r.revoked, keys...)
	}
	return err
}

func (r *revocation) check(g *guest, _ status) {
	keys, err := r.awaitKeys(g)
	must.NoError(g.t, err)
	if r.trusted != nil {
		must.Eq(g.t, r.trusted, keys, must.Sprint(r.address, " has lost its key"))
	} else if len(keys) == 1 {
		r.trusted = keys
	}
}
