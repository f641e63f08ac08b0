package sim

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/task"
)

const (
	notOursToStart promise = "no change starts a service that is down"
	confirmIsTrue  promise = "a certificate is stale exactly while it is not presented"

	// hostLag is how long it may take to see that a port has changed.
	hostLag = hostTimeout + 3*time.Second
)

// hostOracle judges by what the service was told and what its port presents.
type hostOracle struct {
	broken error

	// owed has the modes of the files that were installed since the service was last told so.
	// renewed says that the certificate is one of them.
	owed    map[string]bool
	renewed bool

	// doubts counts the faults after which each action may be repeated, until the engine settles.
	doubts int

	// mayStart is set if the service was stopped when a restart may have been under way.
	mayStart bool

	actedAt   time.Time // when the service was last told of its certificate
	staleAt   time.Time // when the port was last seen not to present it
	calmSince time.Time // when the port, the certificate or the engine last changed

	// issued is the leaf that was last installed, and seen the one that the port last presented.
	issued, seen *x509.Certificate

	// fellBack is set while the port presents a leaf that it went back to unasked.
	fellBack *x509.Certificate

	actions, repeats, rootsDropped int
	roots                          int
}

func (w *hostWorld) violate(p promise, format string, args ...any) {
	if w.broken == nil {
		w.broken = fmt.Errorf("%w: %s, at %s", p, fmt.Sprintf(format, args...), w.now.Sub(epoch))
		w.kill()
	}
}

func (w *hostWorld) must(err error) {
	if err != nil {
		w.violate(converges, "%v", err)
	}
}

func (w *hostWorld) doubt() { w.doubts += 2 } // one for each input

func certificatesIn(text []byte) (all []*x509.Certificate) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if c, err := x509.ParseCertificate(block.Bytes); err == nil {
			all = append(all, c)
		}
	}
	return all
}

func (w *hostWorld) installedLeaf() *x509.Certificate {
	if all := certificatesIn(w.installed[hostLeafPath]); len(all) > 0 {
		return all[0]
	}
	return nil
}

func (w *hostWorld) noteServiceStart() {
	clear(w.owed)
	w.actedAt, w.renewed, w.mayStart = w.now, false, false
}

func (w *hostWorld) noteInstall(isCertificate bool) {
	if !isCertificate {
		w.owed[w.job.config] = true
		return
	}
	w.owed[w.job.certificate], w.renewed, w.issued, w.calmSince = true, true, w.installedLeaf(), w.now
	roots := certificatesIn(w.installed[hostRootsPath])
	if len(roots) < w.roots {
		w.rootsDropped++
	}
	w.roots = len(roots)
	if leaf := w.served(); leaf != nil && leaf != w.fellBack && w.now.Before(leaf.NotAfter) &&
		!slices.ContainsFunc(roots, func(root *x509.Certificate) bool { return bytes.Equal(root.SubjectKeyId, leaf.AuthorityKeyId) }) {
		w.violate(trustFirst, "the root of the leaf that the port presents is retired")
	}
}

func (w *hostWorld) checkAction(mode string) {
	w.actions++
	repeats := mode == w.job.certificate && mode != "restart"
	if w.job.onFailure == "restart" {
		repeats = mode == "restart"
	}
	switch {
	case mode == "restart" && !w.job.mayRestart():
		w.violate(noNeedlessAction, "the service is restarted, and its job does not say so")
	case w.service.pid == 0 && !w.mayStart:
		w.violate(notOursToStart, "the service was stopped by someone else")
	case w.owed[mode]:
	case repeats && w.now.Sub(w.staleAt) < 3*time.Second && w.now.Sub(w.actedAt) >= hostTimeout:
		w.repeats++
	case w.doubts > 0:
		w.doubts--
	default:
		w.violate(noNeedlessAction, "%s, with nothing new since the last", mode)
	}
	if mode == w.job.certificate && (w.renewed || !w.owed[mode]) {
		w.actedAt, w.renewed = w.now, false
	}
	w.owed[mode] = false
}

// checkAtRest holds what the engine says of the port against what that presents.
func (w *hostWorld) checkAtRest() {
	served := w.served()
	if served != w.seen {
		w.seen, w.calmSince = served, w.now
	}
	presented := served != nil && served.Equal(w.issued)
	if !presented {
		w.staleAt = w.now
	}
	if w.engine == nil || w.engine.Tasks.Phase() != task.Running || w.service.pid == 0 || w.now.Sub(w.calmSince) < hostLag {
		return
	}
	views := w.engine.Loop.Views()
	stale := slices.ContainsFunc(views, func(v loop.View) bool { return v.Address == hostCertificate+"#confirm.0" && v.Err != nil })
	if stale == presented {
		w.violate(confirmIsTrue, "stale is %t", stale)
	}
}

// settle ends all faults, and checks that the service comes to have everything.
func (w *hostWorld) settle() {
	w.logf("* all faults end")
	w.crashIn, w.loseReply, w.service.deaf = 0, false, false
	if w.boot(); w.service.pid == 0 {
		w.advance(time.Millisecond)
		w.startService()
	}
	// A restart that came to nothing is not repeated unasked, so that is left to a person.
	if w.job.certificate == "restart" && w.job.onFailure == "report" && w.served() == w.fellBack {
		w.startService()
	}
	current := func() bool {
		return string(w.service.config) == w.value && w.served() != nil && w.served().Equal(w.installedLeaf())
	}
	for range 40 { // for longer than the longest back-off
		if w.advance(10 * time.Second); current() {
			break
		}
	}
	if !current() {
		w.violate(noLostChange, "the service has the config %q for %q, or an old certificate", w.service.config, w.value)
	}
	w.advance(hostLag)
	w.doubts = 0
	w.kill()
	w.boot()
	w.advance(hostLag + time.Second)
}
