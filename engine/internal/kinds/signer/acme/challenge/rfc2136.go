package challenge

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	recordTTL  = 10 // seconds
	updateTime = 30 * time.Second
)

// updater edits a zone by dynamic updates (RFC 2136), signed with TSIG.
type updater struct{ spec *jobspec.RFC2136 }

func (u updater) add(ctx context.Context, p Proof) error    { return u.send(ctx, p, (*dns.Msg).Insert) }
func (u updater) remove(ctx context.Context, p Proof) error { return u.send(ctx, p, (*dns.Msg).Remove) }

func (u updater) send(ctx context.Context, p Proof, edit func(*dns.Msg, []dns.RR)) error {
	saved, err := os.ReadFile(u.spec.SecretFile)
	if err != nil {
		return fmt.Errorf("secret_file: %w", err)
	}
	secret, ok := parseSecret(saved)
	if !ok {
		return fmt.Errorf("secret_file %s holds neither a secret in base64, nor one key as tsig-keygen or keymgr prints it", u.spec.SecretFile)
	}
	key, update := dns.CanonicalName(u.spec.KeyName), new(dns.Msg).SetUpdate(p.Zone)
	edit(update, []dns.RR{&dns.TXT{Hdr: dns.RR_Header{Name: p.Record, Rrtype: dns.TypeTXT, Class: dns.ClassINET, Ttl: recordTTL}, Txt: []string{p.digest()}}})
	update.SetTsig(key, dns.Fqdn(u.spec.Algorithm), 300, time.Now().Unix())

	reply, err := exchange(ctx, &dns.Client{Net: "tcp", Timeout: updateTime, TsigSecret: map[string]string{key: secret}}, update, u.spec.Server)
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

// secretField finds the secret in a key of BIND's or Knot's configuration.
var secretField = regexp.MustCompile(`\bsecret(?::\s*"?|\s+")([^"\s]+)`)

// parseSecret returns a TSIG secret in base64.
func parseSecret(saved []byte) (string, bool) {
	text, err := jobspec.DecodeText(saved)
	if err != nil {
		return "", false
	}
	if fields := secretField.FindAllSubmatch(text, -1); len(fields) == 1 {
		text = fields[0][1]
	}
	raw, err := base64.StdEncoding.DecodeString(strings.TrimSpace(string(text)))
	return base64.StdEncoding.EncodeToString(raw), err == nil && len(raw) > 0
}
