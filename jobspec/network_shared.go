package jobspec

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

// Network is what a group's network block asks for, beyond its ports.
type Network struct {
	// Name is the network of the namespace that the tasks of an instance share: "bridge",
	// "none", or NAME for the mode cni/NAME. If it is empty they share none.
	Name string

	// These are the shared namespace's.
	Hostname, MAC, IP string

	DNSServers, DNSSearches, DNSOptions []string

	Range hcl.Range // of the mode, or else of the dns block
}

var (
	dnsSchema = &blockSchema{args: "options:texts searches:texts servers:texts"}
	cniSchema = &blockSchema{blocks: []nested{{"args", stringsSchema}}}
)

var (
	ruleInvalidNetwork   = NewRule("invalid-network", "Invalid network")
	rulePortNotPublished = NewRule("port-not-published", "Port not published")
)

// sharedName returns the [Network.Name] for a network block's mode.
func sharedName(n *node) (name string, known bool) {
	switch mode := n.word("mode", "host"); mode {
	case "host":
		return "", true
	case "bridge", "none":
		return mode, true
	default:
		name, known = strings.CutPrefix(mode, "cni/")
		return name, known && name != ""
	}
}

// sharedNetwork takes what one network block asks for beyond its ports. Only the group's
// first such block may ask, as a task's resources say nothing of the other tasks.
func (l *loader) sharedNetwork(g *groupSource, n *node, inTask bool) {
	name, known := sharedName(n)
	switch asks := name != "" || n.block("dns") != nil; {
	case !known:
		l.unsupported("network mode "+n.word("mode", ""), n.at("mode"))
	case asks && (inTask || g.network != nil):
		l.refusef(n.rng, ruleInvalidNetwork, "A group has one network. Write its mode and dns in one network block, directly in the group.")
	case asks:
		g.network = n
		l.decoder(nil).network(n)
	}
	if name == "" && n.has("hostname") {
		l.warnf(n.at("hostname"), ruleSettingHasNoEffect, "hostname needs mode = \"bridge\".")
	}
	if args := n.block("cni").block("args"); args != nil {
		for _, a := range args.attrs {
			if name == "" || a.name != "MAC" && a.name != "IP" {
				l.note("cni.args."+a.name, a.nameRange)
			}
		}
	}
}

// groupNetwork returns the task's copy of its group's network. The first task's variables
// serve for all, so that the copies are alike.
func (d *decoder) groupNetwork() *Network {
	g := d.source.group
	switch {
	case g.network == nil:
		return nil
	case d.instance == nil:
		return d.source.decoder(nil, new(report)).network(g.network) // the group has reported on it
	}
	return g.Tasks[0].source.decoder(d.instance, d.report).network(g.network)
}

func (d *decoder) network(n *node) *Network {
	dns, args := n.block("dns"), n.block("cni").block("args")
	out := &Network{DNSServers: d.texts(dns, "servers", forInputs), DNSSearches: d.texts(dns, "searches", forInputs), DNSOptions: d.texts(dns, "options", forInputs)}
	for i, server := range out.DNSServers {
		if !isIP(server) && !d.pending(dns, "servers", server) {
			d.errorf(dns.itemAt("servers", i), ruleInvalidNetwork, "A DNS server must be an IP address.")
		}
	}
	if out.Name, _ = sharedName(n); out.Name == "" {
		out.Range = dns.rng
		return out
	}
	read := func(n *node, name, want string, valid func(string) bool) string {
		text := d.text(n, name, forInputs)
		if text != "" && !valid(text) && !d.pending(n, name, text) {
			d.errorf(n.at(name), ruleInvalidNetwork, "%s must be %s.", name, want)
		}
		return text
	}
	out.Hostname = read(n, "hostname", "1 to 64 letters, digits, dots and dashes", isHostname)
	out.MAC, out.IP, out.Range = read(args, "MAC", "a MAC address", isMAC), read(args, "IP", "an IP address", isIP), n.at("mode")
	return out
}

func isHostname(text string) bool {
	return len(text) <= 64 && text[0] != '.' && text[0] != '-' && !strings.ContainsFunc(text, func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_.-", r)
	})
}

func isIP(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}

func isMAC(text string) bool {
	_, err := net.ParseMAC(text)
	return err == nil
}

// namespaceOptions are those of a container driver that only a namespace's owner can have.
var namespaceOptions = []string{
	"hostname", "mac_address", "ipv4_address", "ipv6_address", "network_aliases",
	"dns_servers", "dns_search_domains", "dns_options", "port_map", "publish_address",
}

// checkSharedNetwork checks a group's tasks and services against the namespace that they share.
func (l *loader) checkSharedNetwork(g *groupSource) {
	name, _ := sharedName(g.network)
	if name == "" {
		return
	}
	services, socket := slices.Collect(g.node.all("service")), ""
	for _, t := range g.Tasks {
		services = slices.AppendSeq(services, t.source.node.all("service"))
		config := t.source.node.block("config")
		if mode := config.attr("network_mode"); !t.isContainer() || mode.usable() && !mode.value.RawEquals(cty.StringVal("bridge")) {
			continue
		}
		own := "default"
		if a := config.attr("socket"); a.usable() && a.value.Type() == cty.String && a.value.AsString() != "" {
			own = a.value.AsString()
		}
		if socket = cmp.Or(socket, own); own != socket {
			l.refusef(t.DriverRange, ruleInvalidNetwork, "The tasks that share a network need the same socket.")
		}
		for _, option := range namespaceOptions {
			if config.has(option) && (option != "hostname" || t.Driver != "podman") { // Podman names each container
				l.refusef(config.at(option), ruleInvalidNetwork,
					"The task shares its group's network, and cannot have its own %s. The group's network block takes hostname, dns and each port's to.", option)
			}
		}
	}
	for _, s := range services {
		if s.has("address") || s.block("connect") != nil {
			continue
		}
		if name != "bridge" && strings.HasPrefix(s.word("address_mode", ""), "alloc") {
			l.warnf(s.at("address_mode"), rulePortNotPublished,
				"The service is listed and checked at the host's address. If the network %q publishes no ports, as with macvlan, write the service's address.", name)
		}
		for _, n := range slices.AppendSeq([]*node{s}, s.all("check")) {
			number, err := strconv.Atoi(n.word("port", ""))
			if err == nil && !slices.ContainsFunc(g.Ports, func(p Port) bool { return p.To == number || p.Static == number }) {
				l.warnf(n.at("port"), rulePortNotPublished, "Port %d of the group's network cannot be reached from the host. Add a port block with to = %[1]d.", number)
			}
		}
	}
}
