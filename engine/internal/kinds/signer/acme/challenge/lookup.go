package challenge

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/reconcile/reconcile/engine/internal/loop/fault"
)

const (
	queryTime  = 5 * time.Second
	maxAliases = 8
)

// lookup finds where a record belongs, and whether it is there.
type lookup struct {
	// resolvers, if there are any, are the only servers that it asks.
	resolvers []string

	// primary, if set, is asked before the system's resolvers, as it has no cache.
	primary string

	system func() ([]string, error)
	port   string // of the servers that NS records name
}

func newLookup(resolvers []string, primary string) lookup {
	return lookup{resolvers: resolvers, primary: primary, system: systemResolvers, port: "53"}
}

func systemResolvers() (addresses []string, err error) {
	config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil || len(config.Servers) == 0 {
		return nil, errors.New("/etc/resolv.conf names no server; set resolvers")
	}
	for _, server := range config.Servers {
		addresses = append(addresses, net.JoinHostPort(server, config.Port))
	}
	return addresses, nil
}

// exchange sends one message, and gives up at once when ctx ends.
func exchange(ctx context.Context, client *dns.Client, m *dns.Msg, address string) (*dns.Msg, error) {
	conn, err := client.DialContext(ctx, address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	reply, _, err := client.ExchangeWithConnContext(ctx, m, conn)
	return reply, err
}

// query asks one server. It is no error that the name does not exist.
func query(ctx context.Context, address, name string, kind uint16) (*dns.Msg, error) {
	question := new(dns.Msg).SetQuestion(name, kind).SetEdns0(1232, false)
	reply, err := exchange(ctx, &dns.Client{Timeout: queryTime}, question, address)
	if reply != nil && reply.Truncated {
		reply, err = exchange(ctx, &dns.Client{Net: "tcp", Timeout: queryTime}, question, address)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %s", address, fault.Cause(err))
	case reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError:
		return nil, fmt.Errorf("%s answered %s", address, dns.RcodeToString[reply.Rcode])
	}
	return reply, nil
}

// resolve returns the records in the first answer that any server gives.
func (l lookup) resolve(ctx context.Context, name string, kind uint16) (_ []dns.RR, err error) {
	servers := l.resolvers
	if len(servers) == 0 {
		if l.primary != "" {
			if reply, err := query(ctx, l.primary, name, kind); err == nil && reply.Authoritative {
				return reply.Answer, nil
			}
		}
		if servers, err = l.system(); err != nil {
			return nil, err
		}
	}
	for _, server := range servers {
		var reply *dns.Msg
		if reply, err = query(ctx, server, name, kind); err == nil {
			return reply.Answer, nil
		}
	}
	return nil, err
}

// at returns the records of one type that stand at a name itself.
func at[Record dns.RR](name string, answer []dns.RR) (found []Record) {
	for _, rr := range answer {
		if record, ok := rr.(Record); ok && strings.EqualFold(rr.Header().Name, name) {
			found = append(found, record)
		}
	}
	return found
}

func parent(name string) string {
	_, rest, _ := strings.Cut(name, ".")
	return rest
}

// locate returns the name at which a record for name must stand, and its zone.
func (l lookup) locate(ctx context.Context, name string) (record, zone string, err error) {
	if record, err = l.follow(ctx, dns.CanonicalName(name)); err == nil {
		zone, err = l.zoneOf(ctx, record)
	}
	if err != nil {
		return "", "", fmt.Errorf("looking up %s: %w", name, err)
	}
	return record, zone, nil
}

// follow goes along the CNAME records that delegate a name. One that a wildcard gives to
// every name is no delegation, and a record of our own takes its place.
func (l lookup) follow(ctx context.Context, name string) (string, error) {
	for range maxAliases {
		target, err := l.alias(ctx, name)
		if err != nil || target == "" {
			return name, err
		}
		catchAll, err := l.alias(ctx, strings.ToLower(rand.Text())+"."+parent(name))
		if err != nil || catchAll == target {
			return name, err
		}
		name = target
	}
	return "", fmt.Errorf("its CNAME records form a loop, or a chain of %d or more", maxAliases)
}

func (l lookup) alias(ctx context.Context, name string) (string, error) {
	answer, err := l.resolve(ctx, name, dns.TypeCNAME)
	if aliases := at[*dns.CNAME](name, answer); len(aliases) > 0 {
		return dns.CanonicalName(aliases[0].Target), nil
	}
	return "", err
}

// zoneOf returns the nearest name with an SOA record. It passes over a name with a CNAME,
// for which a resolver would ask the target's zone, and fail if that is broken.
func (l lookup) zoneOf(ctx context.Context, name string) (string, error) {
	for ; name != ""; name = parent(name) {
		if target, err := l.alias(ctx, name); err != nil {
			return "", err
		} else if target != "" {
			continue
		}
		answer, err := l.resolve(ctx, name, dns.TypeSOA)
		if err != nil || len(at[*dns.SOA](name, answer)) > 0 {
			return name, err
		}
	}
	return "", errors.New("it is in no zone")
}

// nameServer is one server, at any of its addresses.
type nameServer struct {
	name      string
	addresses []string
}

// serversOf returns the servers that must all have a record of a zone.
func (l lookup) serversOf(ctx context.Context, zone string) (servers []nameServer, err error) {
	for _, address := range l.resolvers {
		servers = append(servers, nameServer{address, []string{address}})
	}
	if len(servers) > 0 {
		return servers, nil
	}
	answer, err := l.resolve(ctx, zone, dns.TypeNS)
	if err != nil {
		return nil, fmt.Errorf("looking up the name servers of %s: %w", zone, err)
	}
	for _, ns := range at[*dns.NS](zone, answer) {
		servers = append(servers, nameServer{strings.TrimSuffix(ns.Ns, "."), l.addressesOf(ctx, ns.Ns)})
	}
	if len(servers) == 0 {
		return nil, fmt.Errorf("the zone %s has no NS record", zone)
	}
	slices.SortFunc(servers, func(a, b nameServer) int { return strings.Compare(a.name, b.name) })
	return servers, nil
}

func (l lookup) addressesOf(ctx context.Context, host string) (addresses []string) {
	for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA} {
		answer, _ := l.resolve(ctx, host, kind) // the other kind may do
		for _, rr := range answer {
			if rr.Header().Rrtype == kind {
				addresses = append(addresses, net.JoinHostPort(dns.Field(rr, 1), l.port))
			}
		}
	}
	return addresses
}

var errNoRecord = errors.New("does not have it")

// has returns nil if any address of the server gives a TXT value that is wanted.
func (s nameServer) has(ctx context.Context, record string, wanted func(value string) bool) error {
	err := errors.New("has no address")
	for _, address := range s.addresses {
		reply, failure := query(ctx, address, record, dns.TypeTXT)
		switch {
		case failure == nil && slices.ContainsFunc(at[*dns.TXT](record, reply.Answer), func(r *dns.TXT) bool { return wanted(strings.Join(r.Txt, "")) }):
			return nil
		case failure == nil:
			err = errNoRecord
		case !errors.Is(err, errNoRecord):
			err = fmt.Errorf("cannot be asked (%w)", failure)
		}
	}
	return fmt.Errorf("%s %w", s.name, err)
}
