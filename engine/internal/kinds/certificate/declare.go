package certificate

import (
	"fmt"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/jobspec"
)

// Kind is the certificate block.
var Kind = resource.Kind{Name: "certificate", Declare: declare, Facts: facts}

func declare(t *jobspec.Task) (all []resource.Declaration) {
	for _, spec := range t.Certificates {
		d := resource.Declaration{
			Name: spec.Name, Range: spec.Range, Change: spec.Change,
			Installs: resource.InstallsOf(spec.Installs, true), Confirms: spec.Confirms,
			Needs:  signer.Needs(append([]string{spec.Signer}, spec.Trust...)),
			Fields: func(s fields.Sheet) { describe(s, spec) },
			NewNode: func(env *resource.Env, t *resource.Task, address loop.Address) loop.Node {
				return &node{Output: resource.NewOutput[issuance](env, t, address), spec: spec}
			},
		}
		d.Files, d.Public = paths(spec)
		if spec.NamesFile != "" {
			d.Needs = append(d.Needs, resource.NeedFile("names_file", spec.NamesFile, spec.NamesFileRange))
		}
		all = append(all, d)
	}
	return all
}

func describe(s fields.Sheet, spec *jobspec.Certificate) {
	s.Plain("signer", spec.Signer)
	s.Plain("trust", strings.Join(spec.Trust, ", "))
	s.Text("common_name", spec.CommonName)
	s.Texts("dns_names", spec.DNSNames)
	for i, ip := range spec.IPAddresses {
		s.Text(fmt.Sprintf("ip_addresses[%d]", i), ip.String())
	}
	s.Texts("uris", spec.URIs)
	s.Text("names_file", spec.NamesFile)
	s.Flag("usages.server", spec.Server)
	s.Flag("usages.client", spec.Client)
	s.Plain("key_type", string(spec.KeyType))
	s.Flag("reuse_key", spec.ReuseKey)
	s.Duration("ttl", spec.TTL)
	s.Duration("renew_after", spec.RenewAfter)
	if spec.PKCS12 != nil {
		s.Hide("pkcs12.password", spec.PKCS12.Password)
	}
}
