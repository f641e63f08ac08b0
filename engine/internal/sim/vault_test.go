package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/hashicorp/vault/api"

	"github.com/reconcile/reconcile/engine/internal/sources/vault"
)

const (
	kvPath    = "kv/app"
	leasePath = "db/creds/app"

	// engineToken never expires, and has the role engineRole.
	engineToken = "root"
	engineRole  = "engine"

	// leasePrefix starts each token and password, by which the oracle finds them in files.
	leasePrefix = "hvs."

	secretRefresh = 30 * time.Second
)

var errVaultDown = errors.New("connection refused")

// life is how long a token or a lease lasts at a time, and with all its renewals.
type life struct{ ttl, most time.Duration }

// vaultState is a Vault with a JWT login, a KV secret and a database role.
type vaultState struct {
	tokenLife, leaseLife life

	leases   []*lease // and tokens, oldest first
	leasesBy map[string]*lease

	// lost is how far the engine's clock has been set back. Vault's own is right.
	lost time.Duration

	down      bool
	loseReply bool
	denies    string // a role that may neither log in nor read

	calls    []time.Time
	renewals int
	granted  *lease // what the last call issued or renewed
}

// lease is a token, or a password that ends with the token that it was read with.
type lease struct {
	name   string
	parent *lease // nil for a token, and for what the engine's token has read
	token  bool
	role   string
	holder string // the allocation that logged in, or engineRole

	life
	issued, ends time.Time
	revoked      bool

	leaseNotes
}

func (w *world) vaultNow() time.Time { return w.now.Add(w.vault.lost) }

func (l *lease) live(now time.Time) bool {
	return l != nil && !l.revoked && now.Before(l.ends) && (l.parent == nil || l.parent.live(now))
}

func (w *world) setVaultDown(down bool) {
	w.logf("* Vault is down: %t", down)
	w.vault.down = down
	w.disturb()
}

// deny has Vault refuse a role, or with "" refuse none.
func (w *world) deny(role string) {
	w.logf("* Vault denies %q", role)
	w.denied[w.vault.denies], w.denied[role] = w.tick(), w.tick()
	w.vault.denies = role
	w.disturb()
}

// revokeInVault is an operator's `vault lease revoke`, of which the engine is not told.
func (w *world) revokeInVault(l *lease) {
	if l.live(w.vaultNow()) {
		w.logf("* someone revokes %s", l.name)
		l.revoked, l.byOperator = true, true
		w.disturb()
	}
}

// vaultServer is an engine's way to Vault.
type vaultServer struct{ e *engine }

func (vaultServer) Address() string { return "https://vault.test" }

func (vaultServer) CloseIdle() {}

func (s vaultServer) Do(_ context.Context, r vault.Request) (reply vault.Reply, err error) {
	w := s.e.w
	sent := w.now
	w.vault.calls = append(w.vault.calls, sent)
	if s.e.pause("vault"); w.vault.down {
		return reply, errVaultDown
	}
	w.vault.granted = nil
	crashed := s.e.effect(func() {
		reply, err = w.answer(r)
		w.logf("vault: %s %s, refused: %t", r.Verb, r.Path, err != nil)
	})
	if crashed != nil {
		return vault.Reply{}, crashed
	}
	if w.vault.loseReply {
		w.logf("* Vault's reply is lost")
		w.vault.loseReply = false
		if w.disturb(); w.vault.granted != nil {
			w.vault.granted.unheard = true
		}
		return vault.Reply{}, errVaultDown
	}
	if l := w.vault.granted; l != nil {
		l.inTransit = max(0, w.now.Sub(sent))
	}
	if s.e.pause("vault reply"); s.e.dead() {
		return vault.Reply{}, errCrashed
	}
	reply.Sent = sent
	return reply, err
}

func refusal(status int, why string) (vault.Reply, error) {
	return vault.Reply{}, &api.ResponseError{StatusCode: status, Errors: []string{why}}
}

func object(format string, args ...any) json.RawMessage { return fmt.Appendf(nil, format, args...) }

// arguments is the body of any request.
type arguments struct {
	Role    string `json:"role"`
	JWT     string `json:"jwt"`
	LeaseID string `json:"lease_id"`
}

func (w *world) answer(r vault.Request) (vault.Reply, error) {
	var args arguments
	if r.Body != nil {
		w.must(json.Unmarshal(r.Body, &args))
	}
	if r.Path == "auth/jwt-nomad/login" {
		return w.logIn(args)
	}
	caller, role, holder := w.vault.leasesBy[r.Token], engineRole, engineRole
	if r.Token != engineToken {
		if !caller.live(w.vaultNow()) || !caller.token {
			return refusal(http.StatusForbidden, "permission denied")
		}
		role, holder = caller.role, caller.holder
	}
	switch path := r.Path; {
	case strings.HasPrefix(path, "auth/token/"):
		return w.answerOfToken(path, caller)
	case strings.HasPrefix(path, "sys/leases/"):
		return w.answerOfLease(path, w.vault.leasesBy[strings.TrimPrefix(args.LeaseID, leasePath+"/")])
	case path == "sys/internal/ui/mounts/"+kvPath:
		return vault.Reply{Data: object(`{"path":"kv/","type":"kv","options":{"version":"2"}}`)}, nil
	case strings.HasPrefix(path, "sys/internal/ui/mounts"):
		return vault.Reply{Data: object(`{"path":"db/","type":"database"}`)}, nil
	case role == w.vault.denies:
		return refusal(http.StatusForbidden, "permission denied")
	case path == "kv/data/app":
		return vault.Reply{Data: object(`{"data":{"value":%q},"metadata":{"version":%d}}`, w.values[fromKV], w.kvVersion)}, nil
	case path == leasePath:
		l := w.issue(&lease{parent: caller, role: role, holder: holder, life: w.vault.leaseLife})
		return vault.Reply{LeaseID: leasePath + "/" + l.name, LeaseDuration: w.secondsLeft(l), Renewable: true, Data: object(`{"password":%q}`, l.name)}, nil
	}
	w.must(fmt.Errorf("no such path in Vault: %s", r.Path))
	return refusal(http.StatusNotFound, "no handler for route")
}

// logIn checks the identity's signature and its expiry, the latter by the engine's clock.
func (w *world) logIn(args arguments) (vault.Reply, error) {
	var claims struct {
		jwt.Claims
		Allocation string `json:"nomad_allocation_id"`
		Task       string `json:"nomad_task"`
	}
	signed, err := jwt.ParseSigned(args.JWT, []jose.SignatureAlgorithm{jose.ES256})
	if err != nil || signed.Claims(w.jwks()[signed.Headers[0].KeyID], &claims) != nil || !w.now.Before(claims.Expiry.Time()) {
		w.denied[args.Role] = w.tick()
		return refusal(http.StatusBadRequest, "error validating token")
	}
	if args.Role == w.vault.denies {
		return refusal(http.StatusBadRequest, "role could not be found")
	}
	return w.tokenReply(w.issue(&lease{token: true, role: args.Role, holder: claims.Allocation + "/" + claims.Task, life: w.vault.tokenLife})), nil
}

func (w *world) tokenReply(l *lease) vault.Reply {
	return vault.Reply{Auth: object(`{"client_token":%q,"lease_duration":%d,"renewable":true}`, l.name, w.secondsLeft(l))}
}

// answerOfToken is for what a token asks of itself. l is nil for the engine's.
func (w *world) answerOfToken(path string, l *lease) (vault.Reply, error) {
	switch {
	case l == nil && path == "auth/token/lookup-self":
		return vault.Reply{Data: object(`{"ttl":0}`)}, nil
	case l == nil:
		w.violate(heldLeasesLive, "the engine's own token is used for %s", path)
		return vault.Reply{}, nil
	case path == "auth/token/renew-self":
		w.renew(l)
		return w.tokenReply(l), nil
	case path == "auth/token/revoke-self":
		w.revoke(l)
		return vault.Reply{}, nil
	}
	return w.lookup(l), nil
}

func (w *world) answerOfLease(path string, l *lease) (vault.Reply, error) {
	switch live := l.live(w.vaultNow()); {
	case strings.HasPrefix(path, "sys/leases/revoke"):
		if live {
			w.revoke(l)
		}
		return vault.Reply{}, nil
	case !live:
		return refusal(http.StatusBadRequest, "lease not found")
	case path == "sys/leases/renew":
		w.renew(l)
		return vault.Reply{LeaseID: leasePath + "/" + l.name, LeaseDuration: w.secondsLeft(l), Renewable: true}, nil
	}
	return w.lookup(l), nil
}

func (w *world) lookup(l *lease) vault.Reply {
	return vault.Reply{Data: object(`{"ttl":%d,"creation_ttl":%.0f,"renewable":true}`, w.secondsLeft(l), l.ttl.Seconds())}
}

func (w *world) secondsLeft(l *lease) int { return int(l.ends.Sub(w.vaultNow()) / time.Second) }

func (w *world) issue(l *lease) *lease {
	l.name = fmt.Sprint(leasePrefix, len(w.vault.leases)+1)
	l.issued, l.ends = w.vaultNow(), w.vaultNow().Add(l.ttl)
	w.logf("vault: issues %s to %s", l.name, l.role)
	w.checkNewLease(l)
	w.vault.granted = l
	w.vault.leases, w.vault.leasesBy[l.name] = append(w.vault.leases, l), l
	return l
}

func (w *world) renew(l *lease) {
	w.vault.renewals++
	w.vault.granted, l.unheard = l, w.full
	l.ends = w.vaultNow().Add(min(l.ttl, l.issued.Add(l.most).Sub(w.vaultNow())))
	w.logf("vault: renews %s for %ds", l.name, w.secondsLeft(l))
}

func (w *world) revoke(l *lease) {
	w.logf("vault: revokes %s", l.name)
	w.checkRevocation(l)
	l.revoked = true
}
