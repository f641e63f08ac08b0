package tokenkey

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	keysPath      = "/.well-known/jwks.json"
	discoveryPath = "/.well-known/openid-configuration"
)

// KeySet is a JWKS.
type KeySet struct {
	Keys []json.RawMessage `json:"keys"`
}

// Published returns every key that may have signed a live token, or soon will.
// It reads the store, so a key is published as soon as it exists, whichever host
// made it.
func Published(s shared.Store) (KeySet, error) {
	set := KeySet{Keys: []json.RawMessage{}}
	for _, entry := range s.List(shared.Issuers) {
		ring, err := keyring.Decode(entry)
		if err != nil {
			return KeySet{}, err
		}
		for _, key := range ring.Keys() {
			set.Keys = append(set.Keys, key.Public)
		}
	}
	return set, nil
}

// Serve adds the JWKS and the OpenID discovery document to mux.
func Serve(mux *http.ServeMux, s shared.Store, issuerURL string) {
	mux.HandleFunc("GET "+keysPath, func(w http.ResponseWriter, _ *http.Request) {
		set, err := Published(s)
		if err != nil {
			// A verifier keeps its keys on an error, and would drop them for a short set.
			http.Error(w, "the keys cannot be read", http.StatusServiceUnavailable)
			return
		}
		writeJSON(w, set)
	})
	mux.HandleFunc("GET "+discoveryPath, func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, struct {
			Issuer        string              `json:"issuer"`
			Keys          string              `json:"jwks_uri"`
			ResponseTypes []string            `json:"response_types_supported"`
			SubjectTypes  []string            `json:"subject_types_supported"`
			Algorithms    []jobspec.Algorithm `json:"id_token_signing_alg_values_supported"`
		}{
			issuerURL, strings.TrimSuffix(issuerURL, "/") + keysPath,
			[]string{"id_token"}, []string{"public"}, []jobspec.Algorithm{jobspec.ES256, jobspec.RS256},
		})
	})
}

func writeJSON[T any](w http.ResponseWriter, document T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-cache")
	_ = json.NewEncoder(w).Encode(document) // the client has gone
}
