package vault

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/vault/api"
	"github.com/shoenig/test/must"
	"golang.org/x/crypto/ssh"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

const day = 24 * time.Hour

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func TestPathsOfKV2GainTheSectionThatATemplateLeavesOut(t *testing.T) {
	kv2 := part[mount]([]byte(`{"path": "team/kv/", "type": "kv", "options": {"version": "2"}}`))
	for _, c := range []struct {
		mount      mount
		request    request
		path, body string
	}{
		{kv2, request{Read, "team/kv/a/b", ""}, "team/kv/data/a/b", ""},
		{kv2, request{Read, "team/kv/data/a", ""}, "team/kv/data/a", ""},
		{kv2, request{Read, "team/kv/metadata/a", ""}, "team/kv/metadata/a", ""},
		{kv2, request{Read, "team/kv/database", ""}, "team/kv/data/database", ""},
		{kv2, request{Read, "ns/team/kv/a?version=2", ""}, "ns/team/kv/data/a", ""},
		{kv2, request{List, "team/kv", ""}, "team/kv/metadata", ""},
		{kv2, request{List, "team/kv/metadata/a", ""}, "team/kv/metadata/a", ""},
		{kv2, request{Write, "team/kv/a", `{"k":"v"}`}, "team/kv/data/a", `{"data":{"k":"v"}}`},
		{kv2, request{Write, "team/kv/metadata/a", `{"k":"v"}`}, "team/kv/metadata/a", `{"k":"v"}`},
		{mount{Path: "kv/", Type: "kv"}, request{Write, "kv/a", `{"k":"v"}`}, "kv/a", `{"k":"v"}`},
		{mount{}, request{Read, "a/b", ""}, "a/b", ""},
	} {
		path, params, err := c.request.split()
		must.NoError(t, err)
		got := c.request.call(c.mount, path, params)
		must.Eq(t, c.path, got.path)
		must.Eq(t, c.body, string(got.body))
	}
	for _, bad := range []string{"", "?version=1", "a/../sys/seal", "a?version=%zz"} {
		_, _, err := request{path: bad}.split()
		must.ErrorContains(t, err, "is not a path in Vault")
	}
}

func TestLeaseIsRenewedHalfwayAndReplacedWithAThirdLeft(t *testing.T) {
	l := lease{LeaseID: "a/1", Renewable: true}
	l.begin(epoch, time.Hour)
	must.Eq(t, epoch.Add(30*time.Minute), l.nextAt(onTime))
	must.False(t, l.needsCheck(epoch.Add(29*time.Minute), onTime))
	must.True(t, l.needsCheck(epoch.Add(day), onTime))
	must.True(t, l.needsCheck(epoch.Add(-day), onTime))

	l.Renewable = false
	must.Eq(t, epoch.Add(40*time.Minute), l.nextAt(onTime))
	l.Renewable, l.Capped, l.Ends = true, true, epoch.Add(35*time.Minute)
	must.Eq(t, epoch.Add(15*time.Minute), l.nextAt(onTime))
	l.Ends = epoch.Add(5 * time.Minute)
	must.Eq(t, epoch, l.nextAt(onTime))

	l.ParentEnds = epoch.Add(time.Minute)
	must.Eq(t, l.ParentEnds, l.expires())
	must.True(t, (&lease{Token: "endless", Renewable: true}).nextAt(onTime).IsZero())
}

func TestLifeOfAWriteIsThatOfWhatItMade(t *testing.T) {
	public, private, err := ed25519.GenerateKey(nil)
	must.NoError(t, err)
	// Shortened and backdated by its issuer.
	template := &x509.Certificate{NotBefore: epoch.Add(-300 * day), NotAfter: epoch.Add(30 * day)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must.NoError(t, err)
	certificate := encode(map[string]string{"certificate": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))})
	signer, err := ssh.NewSignerFromKey(private)
	must.NoError(t, err)
	signed := &ssh.Certificate{Key: signer.PublicKey(), CertType: ssh.UserCert, ValidBefore: uint64(epoch.Add(3 * day).Unix())}
	must.NoError(t, signed.SignCert(rand.Reader, signer))

	for name, c := range map[string]struct {
		verb   Verb
		answer Reply
		next   time.Duration // zero for never
		parent string
	}{
		"certificate":        {Write, Reply{Data: certificate}, 20 * day, ""},
		"leased certificate": {Write, Reply{Data: certificate, LeaseID: "a/1", LeaseDuration: 60 * 86400}, 20 * day, "token"},
		"stored certificate": {Read, Reply{Data: certificate}, 0, ""},
		"ssh":                {Write, Reply{Data: encode(map[string]string{"signed_key": string(ssh.MarshalAuthorizedKey(signed))})}, 2 * day, ""},
		"secret ID":          {Write, Reply{Data: []byte(`{"secret_id_ttl": 90}`)}, time.Minute, ""},
		"child token":        {Write, Reply{Auth: []byte(`{"client_token": "t", "lease_duration": 120, "renewable": true}`)}, time.Minute, "token"},
		"orphan token":       {Write, Reply{Auth: []byte(`{"client_token": "t", "lease_duration": 90, "orphan": true}`)}, time.Minute, ""},
		"ciphertext":         {Write, Reply{Data: []byte(`{"ciphertext": "c"}`)}, 0, ""},
		"version 1 of KV":    {Read, Reply{Data: []byte(`{"k": "v"}`), LeaseDuration: 3600}, 0, ""},
	} {
		c.answer.Sent = epoch
		l := leaseOf(request{verb: c.verb}, c.answer, caller{ID: "token"})
		if c.next == 0 {
			must.Eq(t, lease{}, l, must.Sprint(name))
			continue
		}
		must.Eq(t, c.next, l.nextAt(onTime).Sub(epoch), must.Sprint(name))
		must.Eq(t, c.parent, l.Parent, must.Sprint(name))
	}
}

func TestOnlyContentMakesAnAnswerDiffer(t *testing.T) {
	data := func(text string) query.Answer { return query.Answer{Secret: &query.Secret{Data: []byte(text)}} }
	fresh := data(`{"b": "<&>", "a": 12345678901234567890}`)
	var stored query.Answer
	must.NoError(t, json.Unmarshal(encode(fresh), &stored))
	must.True(t, sameAnswer(fresh, stored))
	must.False(t, sameAnswer(fresh, data(`{"b": "<&>", "a": 12345678901234567891}`)))
	must.False(t, sameAnswer(fresh, query.Answer{Absent: true}))

	must.True(t, sameAnswer(data(`{"last_vault_rotation": "x", "ttl": 9}`), data(`{"last_vault_rotation": "x", "ttl": 8}`)))
	must.False(t, sameAnswer(data(`{"ttl": 9}`), data(`{"ttl": 8}`)))
}

func TestFailuresReadTheSameEachTimeAndRepeatNoSecret(t *testing.T) {
	c, as := &client{server: &httpServer{server: "https://v"}}, caller{Token: "the-token", Who: `role "r"`}
	r := request{Write, "a/b", `{"names": "first,second", "quoted": "x\"yzzy"}`}.call(mount{}, "a/b", nil)
	answer := func(status int, text string) error {
		return &api.ResponseError{StatusCode: status, Errors: []string{text}}
	}
	reset := &url.Error{Op: "Get", URL: "https://user:password@v", Err: &net.OpError{Source: &net.TCPAddr{Port: 54321}, Err: syscall.ECONNRESET}}
	for _, tc := range []struct {
		err  error
		want string
	}{
		{answer(403, "2 errors occurred:\n\t* permission denied\n\t* invalid token\n\n"), `access denied: Vault refuses to write a/b for role "r" (403 permission denied, invalid token)`},
		{answer(400, "bad second, \"x\\\"yzzy\" and the-token\x1b"), `Vault could not write a/b for role "r": 400 bad [hidden], "[hidden]" and [hidden]`},
		{&api.ResponseError{StatusCode: 502, RawError: true, Errors: []string{"<p>a page"}}, "Vault at https://v is unreachable: it answers 502 Bad Gateway"},
		{context.DeadlineExceeded, "Vault at https://v is unreachable: no answer in time"},
		{&url.Error{Err: errors.New(`malformed HTTP response "the-token"`)}, "Vault at https://v is unreachable: malformed HTTP response"},
		{reset, "Vault at https://v is unreachable: " + syscall.ECONNRESET.Error()},
	} {
		err := c.explain(as, r, tc.err)
		must.EqError(t, err, tc.want)
		must.Eq(t, strings.HasPrefix(tc.want, "access denied"), isDenied(err))
		must.Eq(t, strings.Contains(tc.want, "unreachable"), isOutage(err))
	}

	first, second := c.explain(as, r, answer(500, "user v-1")), c.explain(as, r, answer(500, "user v-2"))
	must.True(t, errors.Is(stableError(first, second), first))
	must.NoError(t, stableError(first, nil))
}
