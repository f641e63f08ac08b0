package servers

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/shoenig/test/must"
)

// KnotKey is the name of the TSIG key with which a [Knot] takes updates.
const KnotKey = "acme"

// Knot is an authoritative name server. Its methods fail the test on an error.
type Knot struct {
	Address string // HOST:PORT, for UDP and TCP
	Secret  string // of [KnotKey], for hmac-sha256, in base64

	t     testing.TB
	zones []string
}

// StartKnot serves zones, given by name with their records. Each also gets an SOA record,
// and the name server "ns" at 127.0.0.1.
func StartKnot(t testing.TB, zones map[string]string) *Knot {
	t.Helper()
	program := Require(t, "knotd")
	// The path of its control socket must be short.
	dir, err := os.MkdirTemp("", "knot")
	must.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })

	k := &Knot{Address: FreeAddress(t), Secret: base64.StdEncoding.EncodeToString([]byte(rand.Text())), t: t}
	config := fmt.Sprintf(`server:
  listen: %[1]s
  rundir: %[2]q
  udp-workers: 1
  tcp-workers: 1
  background-workers: 1
database:
  storage: %[2]q
key:
  - id: %[3]s
    algorithm: hmac-sha256
    secret: %[4]s
acl:
  - id: keyed
    key: %[3]s
    action: [update, transfer]
template:
  - id: default
    storage: %[2]q
    acl: keyed
    zonefile-sync: -1
zone:
`, strings.Replace(k.Address, ":", "@", 1), dir, KnotKey, k.Secret)
	for zone, records := range zones {
		k.zones, config = append(k.zones, dns.Fqdn(zone)), config+"  - domain: "+zone+"\n"
		text := "$TTL 1\n@ SOA ns hostmaster 1 60 60 600 1\n@ NS ns\nns A 127.0.0.1\n" + records + "\n"
		must.NoError(t, os.WriteFile(filepath.Join(dir, zone+".zone"), []byte(text), 0o600))
	}
	must.NoError(t, os.WriteFile(filepath.Join(dir, "knot.conf"), []byte(config), 0o600))

	runDaemon(t, exec.Command(program, "-c", filepath.Join(dir, "knot.conf")), os.Kill, func() bool {
		return !slices.ContainsFunc(k.zones, func(zone string) bool {
			reply, _, err := (&dns.Client{Net: "tcp"}).Exchange(new(dns.Msg).SetQuestion(zone, dns.TypeSOA), k.Address)
			return err != nil || len(reply.Answer) == 0
		})
	})
	return k
}

func (k *Knot) signed(m *dns.Msg) (*dns.Msg, map[string]string) {
	return m.SetTsig(KnotKey+".", dns.HmacSHA256, 300, time.Now().Unix()), map[string]string{KnotKey + ".": k.Secret}
}

// Add adds a record, written as in a zone file with its full name.
func (k *Knot) Add(zone, record string) {
	k.t.Helper()
	rr, err := dns.NewRR(record)
	must.NoError(k.t, err)
	update := new(dns.Msg).SetUpdate(dns.Fqdn(zone))
	update.Insert([]dns.RR{rr})
	update, secrets := k.signed(update)
	reply, _, err := (&dns.Client{Net: "tcp", TsigSecret: secrets, Timeout: time.Minute}).Exchange(update, k.Address)
	must.NoError(k.t, err)
	must.Eq(k.t, dns.RcodeSuccess, reply.Rcode)
}

// TXT returns every TXT record of every zone as "NAME VALUE", in order.
func (k *Knot) TXT() (records []string) {
	k.t.Helper()
	for _, zone := range k.zones {
		request, secrets := k.signed(new(dns.Msg).SetAxfr(zone))
		parts, err := (&dns.Transfer{TsigSecret: secrets, ReadTimeout: time.Minute}).In(request, k.Address)
		must.NoError(k.t, err)
		for part := range parts {
			must.NoError(k.t, part.Error)
			for _, rr := range part.RR {
				if txt, ok := rr.(*dns.TXT); ok {
					records = append(records, txt.Hdr.Name+" "+strings.Join(txt.Txt, ""))
				}
			}
		}
	}
	slices.Sort(records)
	return records
}
