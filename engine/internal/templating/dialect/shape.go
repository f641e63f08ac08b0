package dialect

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"encoding/pem"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// The types below are what templates see of answers. Their exported names are
// part of the template language. They share no list or map with the answer,
// which other renders read and some functions would change.

const errMalformed = refusal("the source's answer is malformed")

func shapeText(_ query.Query, a query.Answer, _ []string) (any, error) {
	return string(a.Text), nil
}

func shapeTextOrDefault(_ query.Query, a query.Answer, args []string) (any, error) {
	return cmp.Or(string(a.Text), args[1]), nil
}

func shapeExists(_ query.Query, a query.Answer, _ []string) (any, error) { return !a.Absent, nil }

func shapeNames(_ query.Query, a query.Answer, _ []string) (any, error) { return sorted(a.Names), nil }

func sorted(list []string) []string {
	list = append([]string{}, list...)
	slices.Sort(list)
	return list
}

// nonEmpty waits for a list to have an item.
func nonEmpty(shape shaper) shaper {
	return func(q query.Query, a query.Answer, args []string) (any, error) {
		list, err := shape(q, a, args)
		if err == nil && q.Kind != "" && reflect.ValueOf(list).Len() == 0 {
			return unknown{}, nil
		}
		return list, err
	}
}

type certificate struct{ Cert, Key, CA string }

func shapeCertificate(_ query.Query, a query.Answer, _ []string) (any, error) {
	if a.Certificate == nil {
		return nil, errMalformed
	}
	return certificate{a.Certificate.Cert, a.Certificate.Key, a.Certificate.CA}, nil
}

type secret struct {
	RequestID     string
	LeaseID       string
	LeaseDuration int
	Renewable     bool
	Data          map[string]any
	Warnings      []string
	Auth          *secretAuth
	WrapInfo      *struct{} // no request asks for wrapping
}

type secretAuth struct {
	ClientToken, Accessor string
	Policies              []string
	Metadata              map[string]string
	LeaseDuration         int
	Renewable             bool
}

// vaultAuth is secretAuth under the names that Vault sends.
type vaultAuth struct {
	ClientToken   string            `json:"client_token"`
	Accessor      string            `json:"accessor"`
	Policies      []string          `json:"policies"`
	Metadata      map[string]string `json:"metadata"`
	LeaseDuration int               `json:"lease_duration"`
	Renewable     bool              `json:"renewable"`
}

func shapeSecret(_ query.Query, a query.Answer, _ []string) (any, error) {
	in := a.Secret
	if in == nil { // a write may be answered with no content
		return secret{}, nil
	}
	s := secret{RequestID: in.RequestID, LeaseID: in.LeaseID, LeaseDuration: in.LeaseDuration, Renewable: in.Renewable, Warnings: slices.Clone(in.Warnings)}
	if err := decodeAnswer(in.Data, &s.Data); err != nil {
		return nil, err
	}
	var auth *vaultAuth
	err := decodeAnswer(in.Auth, &auth)
	s.Auth = (*secretAuth)(auth)
	return s, err
}

// decodeAnswer keeps numbers as they are written, so that none prints as 1e+06.
func decodeAnswer(raw json.RawMessage, into any) error {
	d := json.NewDecoder(bytes.NewReader(raw))
	d.UseNumber()
	if len(raw) > 0 && d.Decode(into) != nil {
		return errMalformed
	}
	return nil
}

type issued struct {
	Cert, Key, CA string
	CAChain       []string
}

// Data lets .Data.Cert stand for .Cert.
func (i issued) Data() issued { return i }

func shapePKI(_ query.Query, a query.Answer, _ []string) (any, error) {
	var data struct {
		Cert  string   `json:"certificate"`
		Key   string   `json:"private_key"`
		CA    string   `json:"issuing_ca"`
		Chain []string `json:"ca_chain"`
	}
	if a.Secret == nil || decodeAnswer(a.Secret.Data, &data) != nil || data.Cert == "" {
		return nil, refusal("Vault's answer holds no certificate")
	}
	// With format=pem_bundle, the certificate comes between the key and the chain.
	for b, rest := pem.Decode([]byte(data.Cert)); b != nil; b, rest = pem.Decode(rest) {
		if b.Type == "CERTIFICATE" {
			data.Cert = string(pem.EncodeToMemory(b))
			break
		}
	}
	// Vault leaves off the last newline, without which blocks cannot be joined.
	block := func(text string) string {
		if text == "" {
			return ""
		}
		return strings.TrimRight(text, "\n") + "\n"
	}
	for i, text := range data.Chain {
		data.Chain[i] = block(text)
	}
	return issued{block(data.Cert), block(data.Key), block(data.CA), data.Chain}, nil
}

type pair struct {
	Path, Key, Value                           string
	CreateIndex, ModifyIndex, LockIndex, Flags uint64
	Session                                    string
}

func pairsUnder(prefix string, a query.Answer, keep func(key string) bool) []pair {
	pairs := []pair{}
	for _, p := range a.Pairs {
		if key := strings.TrimLeft(strings.TrimPrefix(p.Path, prefix), "/"); key != "" && keep(key) {
			pairs = append(pairs, pair{p.Path, key, string(p.Value), p.CreateIndex, p.ModifyIndex, p.LockIndex, p.Flags, p.Session})
		}
	}
	slices.SortFunc(pairs, func(a, b pair) int { return cmp.Compare(a.Path, b.Path) })
	return pairs
}

func shapeLs(q query.Query, a query.Answer, _ []string) (any, error) {
	return pairsUnder(q.Path, a, func(key string) bool { return !strings.Contains(key, "/") }), nil
}

func shapeTree(q query.Query, a query.Answer, _ []string) (any, error) {
	return pairsUnder(q.Path, a, func(key string) bool { return !strings.HasSuffix(key, "/") }), nil
}

type instance struct {
	Node, NodeID, NodeAddress                  string
	NodeTaggedAddresses, NodeMeta, ServiceMeta map[string]string
	Address                                    string
	ServiceTaggedAddresses                     map[string]query.Endpoint
	ID, Name                                   string
	Tags                                       []string
	Checks                                     checks
	Status                                     string
	Port                                       int
	Weights                                    query.Weights
}

type checks []query.Check

// AggregatedStatus is the worst state among them.
func (all checks) AggregatedStatus() string {
	worst, states := 0, []string{"passing", "warning", "critical"}
	for _, c := range all {
		if c.CheckID == "_node_maintenance" || strings.HasPrefix(c.CheckID, "_service_maintenance:") {
			return "maintenance"
		}
		worst = max(worst, slices.Index(states, c.Status))
	}
	return states[worst]
}

func checksOf(in query.Instance) checks {
	all := append(checks{}, in.Checks...)
	for i := range all {
		all[i].ServiceTags = slices.Clone(all[i].ServiceTags)
	}
	return all
}

func shapeInstances(q query.Query, a query.Answer, args []string) (any, error) {
	states, err := healthFilter(args)
	list := []instance{}
	for _, in := range a.Instances {
		if slices.Contains(states, "any") || slices.Contains(states, in.Status) {
			list = append(list, instance{
				Node: in.Node, NodeID: in.NodeID, NodeAddress: in.NodeAddress,
				NodeTaggedAddresses: maps.Clone(in.NodeTaggedAddresses), NodeMeta: maps.Clone(in.NodeMeta), ServiceMeta: maps.Clone(in.Meta),
				Address: cmp.Or(in.Address, in.NodeAddress), ID: in.ID, Name: in.Name, Tags: sorted(in.Tags), Status: in.Status, Port: in.Port,
				ServiceTaggedAddresses: maps.Clone(in.TaggedAddresses), Checks: checksOf(in), Weights: in.Weights,
			})
		}
	}
	if q.Near == "" {
		slices.SortFunc(list, func(a, b instance) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID)) })
	}
	return list, err
}

type catalogEntry struct {
	Name string
	Tags []string
}

func shapeCatalog(_ query.Query, a query.Answer, _ []string) (any, error) {
	list := []catalogEntry{}
	for _, e := range a.Catalog {
		list = append(list, catalogEntry{e.Name, sorted(e.Tags)})
	}
	slices.SortFunc(list, func(a, b catalogEntry) int { return cmp.Compare(a.Name, b.Name) })
	return list, nil
}

type registration struct {
	ID, Name, Node, Address   string
	Port                      int
	Datacenter                string
	Tags                      []string
	Namespace, JobID, AllocID string
}

func shapeRegistrations(_ query.Query, a query.Answer, args []string) (any, error) {
	list := []registration{}
	for _, in := range a.Registrations {
		list = append(list, registration{in.ID, in.Name, in.Node, in.Address, in.Port, in.Datacenter, sorted(in.Tags), in.Namespace, in.JobID, in.AllocID})
	}
	if len(args) == 3 {
		count, err := strconv.Atoi(args[0])
		if err != nil || count < 0 {
			return nil, refusal("the count must be an integer, zero or more")
		}
		// Rendezvous hashing: a key keeps its choice as other instances come and go.
		rank := func(r registration) []byte {
			sum := sha256.Sum256([]byte(args[1] + "\x00" + r.ID))
			return sum[:]
		}
		slices.SortFunc(list, func(a, b registration) int { return bytes.Compare(rank(a), rank(b)) })
		list = list[:min(count, len(list))]
	}
	slices.SortFunc(list, func(a, b registration) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID)) })
	return list, nil
}
