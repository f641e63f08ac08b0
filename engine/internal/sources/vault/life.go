package vault

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"math"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// leaseOf returns the life of what a request gave, but for its ID.
func leaseOf(r request, answer Reply, as caller) lease {
	l := lease{Namespace: as.Namespace}
	switch g := part[grant](answer.Auth); {
	case answer.LeaseID != "":
		l.LeaseID, l.Renewable, l.Parent = answer.LeaseID, answer.Renewable, as.ID
		l.begin(answer.Sent, seconds(answer.LeaseDuration))
	case g.Token != "":
		if l.Token, l.Renewable = g.Token, g.Renewable; !g.Orphan {
			l.Parent = as.ID
		}
		l.begin(answer.Sent, seconds(g.Seconds))
	}
	if ends := ownEnd(answer); r.verb == Write && !ends.IsZero() && !l.Renewable {
		// The life counts from now, as the start of a certificate is backdated.
		l.From, l.Ends = answer.Sent, resource.Earliest(l.Ends, ends)
		l.TTL = l.Ends.Sub(l.From)
	}
	if !l.tracked() && l.Ends.IsZero() {
		return lease{}
	}
	return l
}

// ownEnd returns when a credential that Vault has just made ends by itself, or zero.
func ownEnd(answer Reply) time.Time {
	made := part[struct {
		Certificate     string `json:"certificate"`
		SignedKey       string `json:"signed_key"`
		SecretIDSeconds int    `json:"secret_id_ttl"`
	}](answer.Data)
	for block, rest := pem.Decode([]byte(made.Certificate)); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			return cert.NotAfter
		}
	}
	if key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(made.SignedKey)); err == nil {
		if cert, ok := key.(*ssh.Certificate); ok && cert.ValidBefore < math.MaxInt64 {
			return time.Unix(int64(cert.ValidBefore), 0)
		}
	}
	if made.SecretIDSeconds > 0 {
		return answer.Sent.Add(seconds(made.SecretIDSeconds))
	}
	// A certificate that is not PEM still comes with its end.
	if end := part[struct {
		Expiration int64 `json:"expiration"`
	}](answer.Data).Expiration; made.Certificate != "" && end > 0 {
		return time.Unix(end, 0)
	}
	return time.Time{}
}

// tokenLife returns the life of a token that a read has made with no lease, as those of
// identity/oidc and Google Cloud do, or the zero lease.
func tokenLife(answer Reply) (l lease) {
	made := part[struct {
		Token        string `json:"token"`
		AccessToken  string `json:"access_token"`
		Seconds      int    `json:"ttl"`
		TokenSeconds int    `json:"token_ttl"`
		ExpiresIn    int    `json:"expires_in"`
	}](answer.Data)
	_, rotates := countdown(answer.Data)
	// Version 1 of KV, whose mount may be unknown, gives a duration with whatever is stored.
	if n := cmp.Or(made.TokenSeconds, made.ExpiresIn, made.Seconds); n > 0 && made.Token+made.AccessToken != "" && !rotates && answer.LeaseDuration == 0 {
		l.begin(answer.Sent, seconds(n))
	}
	return l
}

// countdown returns the time until Vault rotates the password of a static role.
func countdown(data json.RawMessage) (time.Duration, bool) {
	role := part[struct {
		Rotated string `json:"last_vault_rotation"`
		Seconds int    `json:"ttl"`
	}](data)
	return seconds(role.Seconds), role.Rotated != ""
}

// sameAnswer reports whether nothing has changed but a static role's countdown.
func sameAnswer(a, b query.Answer) bool {
	if a.Secret == nil || b.Secret == nil {
		return a.Secret == b.Secret && a.Absent == b.Absent && slices.Equal(a.Names, b.Names)
	}
	return a.Secret.LeaseID == b.Secret.LeaseID && bytes.Equal(canonical(a.Secret.Auth), canonical(b.Secret.Auth)) &&
		bytes.Equal(canonical(a.Secret.Data), canonical(b.Secret.Data))
}

// stateOf is equal for two answers that hold the same data.
func stateOf(a query.Answer) resource.Version {
	if a.Secret == nil {
		return resource.AbsentVersion
	}
	return resource.VersionOf(canonical(a.Secret.Data))
}

// canonical spells an object one way, whether it came from Vault or from the store.
func canonical(object json.RawMessage) []byte {
	fields := part[map[string]json.RawMessage](object)
	if _, rotates := countdown(object); rotates {
		delete(fields, "ttl")
	}
	return encode(fields)
}
