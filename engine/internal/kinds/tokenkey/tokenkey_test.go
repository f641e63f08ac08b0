package tokenkey

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

// rig is a loop on a clock that the test moves, with its stores and files in memory.
type rig struct {
	*loop.Loop
	t   *testing.T
	env *resource.Env
	now time.Time
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	local, err := store.Open(&store.Memory{}, store.NewKey())
	must.NoError(t, err)
	r.env = &resource.Env{
		Now: func() time.Time { return r.now }, Random: resource.NewRandom([32]byte{}), NewKey: pki.NewKey, Node: "n",
		Store: local, Files: taskdir.Overlay(nil), Publish: func(event.Event) {}, Watch: func(loop.Address, ...string) {},
	}
	r.Loop = loop.New(r.env.Now, func(_, _ loop.View) {})
	r.env.Shared, err = shared.OpenEmbedded(local, r.Poke)
	must.NoError(t, err)
	return r
}

// pass runs all that is due within d.
func (r *rig) pass(d time.Duration) {
	end := r.now.Add(d)
	for next := r.Drain(r.t.Context()); !next.IsZero() && !next.After(end); next = r.Drain(r.t.Context()) {
		r.now = next
	}
	r.now = end
}

// start runs keys that sign for three hours, for tokens that last one.
func start(t *testing.T, alg jobspec.Algorithm) *rig {
	r := newRig(t)
	r.Apply([]loop.Spec{New(r.env, alg, 3*time.Hour, time.Hour)})
	r.pass(0)
	return r
}

func (r *rig) get(path string) *httptest.ResponseRecorder {
	mux, w := http.NewServeMux(), httptest.NewRecorder()
	Serve(mux, r.env.Shared, "https://issuer.test/")
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

func (r *rig) published() (set jose.JSONWebKeySet) {
	must.NoError(r.t, json.Unmarshal(r.get(keysPath).Body.Bytes(), &set))
	for _, key := range set.Keys {
		must.True(r.t, key.IsPublic())
	}
	return set
}

func (r *rig) sign() *jose.JSONWebSignature {
	signed, err := r.Views()[0].Output.(*Keys).Signer.Sign([]byte("{}"))
	must.NoError(r.t, err)
	text, err := signed.CompactSerialize()
	must.NoError(r.t, err)
	token, err := jose.ParseSignedCompact(text, []jose.SignatureAlgorithm{jose.ES256, jose.RS256})
	must.NoError(r.t, err)
	return token
}

func verifies(token *jose.JSONWebSignature, set jose.JSONWebKeySet) bool {
	_, err := token.Verify(set)
	return err == nil
}

func TestTokenVerifiesWithTheKeysThatDiscoveryPointsTo(t *testing.T) {
	for _, alg := range []jobspec.Algorithm{jobspec.ES256, jobspec.RS256} {
		r := start(t, alg)
		must.StrContains(t, r.get(discoveryPath).Body.String(), `"jwks_uri":"https://issuer.test/.well-known/jwks.json"`)
		must.Eq(t, string(alg), r.sign().Signatures[0].Header.Algorithm)
		must.True(t, verifies(r.sign(), r.published()))
	}
}

func TestKeyIsPublishedBeforeItSignsAndUntilItsLastTokenEnds(t *testing.T) {
	r := start(t, jobspec.ES256)
	var tokens []*jose.JSONWebSignature
	for range 6 * 60 {
		cached := r.published()
		r.pass(time.Minute)
		tokens = append(tokens, r.sign())
		must.True(t, verifies(tokens[len(tokens)-1], cached))
		must.True(t, verifies(tokens[max(0, len(tokens)-61)], r.published()))
	}
	must.False(t, verifies(tokens[0], r.published()))
}

func TestUnusedKeyIsWithdrawnAfterItsLastTokenOrWhenRevoked(t *testing.T) {
	for _, revoke := range []bool{false, true} {
		r := start(t, jobspec.ES256)
		r.Apply([]loop.Spec{Retire(r.env, jobspec.ES256)})
		r.pass(59 * time.Minute)
		must.Eq(t, []jobspec.Algorithm{jobspec.ES256}, Stored(r.env.Shared))
		if revoke {
			r.Do(t.Context(), Address(jobspec.ES256), loop.Call{Before: func(n loop.Node) error { return n.(resource.Rotator).Rotate(true) }})
			r.pass(0)
		} else {
			r.pass(2 * time.Minute)
		}
		must.SliceEmpty(t, Stored(r.env.Shared))
		must.SliceEmpty(t, r.published().Keys)
	}
}

func TestDamagedKeysAreAnErrorAndNotAShortSet(t *testing.T) {
	r := start(t, jobspec.ES256)
	must.NoError(t, r.env.Shared.Swap(t.Context(), shared.Write{Key: shared.Issuers + "RS256", Value: []byte("[]")}))
	must.Eq(t, http.StatusServiceUnavailable, r.get(keysPath).Code)
}
