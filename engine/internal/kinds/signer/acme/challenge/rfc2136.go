package challenge

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer/acme/keyfile"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	recordTTL  = 10  // seconds
	clockSlack = 300 // seconds, as RFC 8945 recommends
	updateTime = 30 * time.Second
)

// updater edits a zone by dynamic updates (RFC 2136), signed with TSIG.
type updater struct{ spec *jobspec.RFC2136 }

func (u updater) add(ctx context.Context, p Proof) error    { return u.send(ctx, p, (*dns.Msg).Insert) }
func (u updater) remove(ctx context.Context, p Proof) error { return u.send(ctx, p, (*dns.Msg).Remove) }

func (u updater) check() error {
	_, err := u.key()
	return err
}

// key returns the key in the secret file, with the algorithm that the file or the job names.
func (u updater) key() (keyfile.TSIGKey, error) {
	key, err := keyfile.TSIG(u.spec.SecretFile)
	key.Algorithm = cmp.Or(key.Algorithm, u.spec.Algorithm, "hmac-sha256")
	switch {
	case err != nil:
	case !slices.Contains(jobspec.TSIGAlgorithms, key.Algorithm):
		err = fmt.Errorf("secret_file %s has a key for %s, which is not supported; make one for hmac-sha256", u.spec.SecretFile, key.Algorithm)
	case u.spec.Algorithm != "" && u.spec.Algorithm != key.Algorithm:
		err = fmt.Errorf("secret_file %s has a key for %s, and algorithm says %s", u.spec.SecretFile, key.Algorithm, u.spec.Algorithm)
	}
	return key, err
}

func (u updater) send(ctx context.Context, p Proof, edit func(*dns.Msg, []dns.RR)) error {
	key, err := u.key()
	if err != nil {
		return err
	}
	name, update := dns.CanonicalName(u.spec.KeyName), new(dns.Msg).SetUpdate(p.Zone)
	edit(update, []dns.RR{&dns.TXT{Hdr: dns.RR_Header{Name: p.Record, Rrtype: dns.TypeTXT, Class: dns.ClassINET, Ttl: recordTTL}, Txt: []string{p.digest()}}})
	update.SetTsig(name, dns.Fqdn(key.Algorithm), clockSlack, time.Now().Unix())

	client := &dns.Client{Net: "tcp", Timeout: updateTime, TsigSecret: map[string]string{name: base64.StdEncoding.EncodeToString(key.Secret)}}
	reply, err := exchange(ctx, client, update, u.spec.Server)
	switch {
	case reply != nil && reply.Rcode != dns.RcodeSuccess:
		return fmt.Errorf("%s refused to update the zone %s with the key %q: %s", u.spec.Server, p.Zone, u.spec.KeyName, refusal(reply))
	case err != nil:
		return fmt.Errorf("updating the zone %s at %s: %s", p.Zone, u.spec.Server, fault.Cause(err))
	}
	return nil
}

func refusal(reply *dns.Msg) string {
	if signature := reply.IsTsig(); signature != nil {
		switch signature.Error {
		case dns.RcodeBadSig:
			return "the secret is wrong (BADSIG)"
		case dns.RcodeBadKey:
			return "it has no such key and algorithm, or does not let it update the zone (BADKEY)"
		case dns.RcodeBadTime:
			return "its clock and this host's differ (BADTIME)"
		}
	}
	return dns.RcodeToString[reply.Rcode]
}
