package jobspec

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// ConsulService is what only Consul is told of a service.
type ConsulService struct {
	Meta              map[string]string
	TaggedAddresses   map[string]TaggedAddress
	EnableTagOverride bool

	PassingWeight, WarningWeight int
}

// TaggedAddress is another address of a service. Its port may be 0, for the service's.
type TaggedAddress struct {
	Host string
	Port int
}

var weightsSchema = &blockSchema{args: "passing:number warning:number"}

// RuleNeedsConsulRegister is the note that an engine which registers its services leaves out.
var RuleNeedsConsulRegister = NewRule("needs-consul-register", "Needs --consul-register")

// consulService returns nil for a service of the other provider.
func (d *decoder) consulService(n *node) *ConsulService {
	provider := cmp.Or(d.text(n, "provider", forInputs), "consul")
	if provider != "consul" && provider != "nomad" && !d.pending(n, "provider", provider) {
		d.errorf(n.at("provider"), ruleInvalidValue, `provider must be "consul" or "nomad".`)
	}
	if provider != "consul" {
		return nil
	}
	weights := n.block("weights")
	s := &ConsulService{
		Meta: d.freeTexts(n.block("meta")), EnableTagOverride: n.flag("enable_tag_override", false),
		PassingWeight: max(1, d.between(weights, "passing", 1, 0, 65535)), WarningWeight: d.between(weights, "warning", 1, 0, 65535),
	}
	for name, address := range d.freeTexts(n.block("tagged_addresses")) {
		tagged := TaggedAddress{Host: address}
		if host, port, err := net.SplitHostPort(address); err == nil {
			if number, err := strconv.ParseUint(port, 10, 16); err == nil {
				tagged = TaggedAddress{host, int(number)}
			}
		}
		if s.TaggedAddresses == nil {
			s.TaggedAddresses = map[string]TaggedAddress{}
		}
		s.TaggedAddresses[name] = tagged
	}
	return s
}

// freeTexts reads a block of texts whose names the user chooses.
func (d *decoder) freeTexts(n *node) map[string]string {
	if n == nil {
		return nil
	}
	all := map[string]string{}
	for _, a := range n.attrs {
		if v, ok := d.value(a, forInputs); ok {
			all[a.name] = v.AsString()
		}
	}
	return all
}

// noteConsul says which settings of a job's services are for Consul alone.
func (l *loader) noteConsul(n *node) {
	if n.name != "service" {
		for _, b := range n.blocks {
			if b.name == "group" || b.name == "task" || b.name == "service" {
				l.noteConsul(b)
			}
		}
		return
	}
	say := l.note
	if n.word("provider", "consul") == "consul" {
		say = l.noteForConsul
		eachSet(n, say, "provider")
	}
	eachSet(n, say, "enable_tag_override", "meta", "tagged_addresses", "weights")
	for check := range n.all("check") {
		eachSet(check, say, "failures_before_warning", "initial_status", "notes")
	}
}

// eachSet visits those of the named arguments and blocks that ask for something.
func eachSet(n *node, visit func(string, hcl.Range), names ...string) {
	for _, name := range names {
		if a := n.attr(name); a.usable() && !isZero(a.value) {
			visit(n.name+"."+name, a.nameRange)
		} else if b := n.block(name); b != nil {
			visit(n.name+"."+name, b.rng)
		}
	}
}

func (l *loader) noteForConsul(name string, at hcl.Range) {
	if l.file.ignores(RuleNeedsConsulRegister.ID, at) {
		return
	}
	if l.forConsul == nil {
		l.forConsul, l.forConsulAt = map[string]bool{}, at
	}
	l.forConsul[name] = true
}

// finishConsul gives the file its one note about Consul.
func (l *loader) finishConsul() {
	if l.forConsul != nil {
		l.add(RuleNeedsConsulRegister.Notef(l.forConsulAt, "Services are registered in Consul only under `run --consul-register`. Without it these have no effect: %s.",
			strings.Join(slices.Sorted(maps.Keys(l.forConsul)), ", ")))
	}
}
