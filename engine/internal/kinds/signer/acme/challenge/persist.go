package challenge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mholt/acmez/v3/acme"
)

const persistLabel = "_validation-persist."

// ErrRecordNeeded says that a person has yet to publish a dns-persist-01 record.
var ErrRecordNeeded = errors.New("waiting for this DNS record")

// StandingRecord returns the dns-persist-01 record that lets an account have a name, as a
// line of a zone file.
func StandingRecord(name, issuer, account string) string {
	domain, wildcard := strings.CutPrefix(name, "*.")
	value := acme.Challenge{}.DNSPersist01TXTRecordValue(acme.Account{Location: account}, issuer, wildcard)
	return fmt.Sprintf("%s%s. IN TXT %q", persistLabel, domain, value)
}

// persistSolver changes nothing. It only spares the CA a validation that would fail.
type persistSolver struct {
	immediate
	lookup lookup
}

func (persistSolver) Type() string                        { return acme.ChallengeTypeDNSPersist01 }
func (persistSolver) Place(context.Context, Proof) error  { return nil }
func (persistSolver) Remove(context.Context, Proof) error { return nil }

func (s persistSolver) Prepare(ctx context.Context, p Proof) (Proof, error) {
	if len(p.Issuers) == 0 {
		return p, errors.New("the CA gave no issuer name to put in the record")
	}
	zone, missing := s.find(ctx, p, p.domain(), p.Name != p.domain())
	// A record for the wildcard of a name further up its zone covers this name too.
	for above := parent(p.domain()); missing != nil && zone != "" && len(above+".") >= len(zone); above = parent(above) {
		if _, err := s.find(ctx, p, above, true); err == nil {
			missing = nil
		}
	}
	if missing != nil {
		return p, fmt.Errorf("%w: %s (%w)", ErrRecordNeeded, StandingRecord(p.Name, p.Issuers[0], p.Account), missing)
	}
	return p, nil
}

// find returns the zone of a domain's record, and an error unless all its servers have it.
func (s persistSolver) find(ctx context.Context, p Proof, domain string, wildcard bool) (zone string, err error) {
	record, zone, err := s.lookup.locate(ctx, persistLabel+domain)
	if err != nil {
		return "", err
	}
	servers, err := s.lookup.serversOf(ctx, zone)
	for ; err == nil && len(servers) > 0; servers = servers[1:] {
		err = servers[0].has(ctx, record, func(value string) bool { return grants(value, p, wildcard, time.Now()) })
	}
	return zone, err
}

// grants reports whether the value of a record names the proof's CA and account.
func grants(value string, p Proof, wildcard bool, now time.Time) bool {
	issuer, rest, _ := strings.Cut(value, ";")
	parameters := map[string]string{}
	for parameter := range strings.SplitSeq(rest, ";") {
		name, value, _ := strings.Cut(parameter, "=")
		parameters[strings.ToLower(strings.TrimSpace(name))] = strings.TrimSpace(value)
	}
	if text, limited := parameters["persistuntil"]; limited {
		if until, err := strconv.ParseInt(text, 10, 64); err != nil || until < now.Unix() {
			return false
		}
	}
	return slices.Contains(p.Issuers, strings.TrimSuffix(strings.ToLower(strings.TrimSpace(issuer)), ".")) &&
		parameters["accounturi"] == p.Account && (!wildcard || strings.EqualFold(parameters["policy"], "wildcard"))
}
