// Package query is the vocabulary between templates and their sources: what
// can be asked, and the shapes of the answers. Both are stored, so the JSON
// names here are part of the store's format.
package query

import (
	"cmp"
	"slices"
	"strings"
)

// Kind is what a query asks for.
type Kind string

// The kinds of query.
const (
	File        Kind = "file"        // Path as typed; answered in Text
	Identity    Kind = "identity"    // Path is its name; answered in Text
	Certificate Kind = "certificate" // Path is its name; answered in Certificate
	Env         Kind = "env"         // Path is a variable that one of the task's inputs may set; answered in Text

	VaultRead  Kind = "vault.read"  // Path, with any "?version=N"; answered in Secret
	VaultWrite Kind = "vault.write" // Path and Args; answered in Secret
	VaultList  Kind = "vault.list"  // Path; answered in Names
	VaultPKI   Kind = "vault.pki"   // Path and Args; answered in Secret

	ConsulKey      Kind = "consul.key"      // Path; answered in Text
	ConsulTree     Kind = "consul.tree"     // Path is a prefix; answered in Pairs, at every depth
	ConsulService  Kind = "consul.service"  // Path is its name, Tag, Near; answered in Instances, of any health
	ConsulServices Kind = "consul.services" // answered in Catalog
	ConsulNode     Kind = "consul.node"     // Path is its name, or empty for the agent's; answered in Nodes and Instances
	ConsulNodes    Kind = "consul.nodes"    // Near; answered in Nodes

	Variable     Kind = "var"      // Path; answered in Variable
	VariableList Kind = "var.list" // Path is a prefix; answered in Variables
	Service      Kind = "service"  // Path is its name, Tag; answered in Registrations
	Services     Kind = "services" // answered in Catalog
)

// The namespaces with a meaning of their own.
const (
	DefaultNamespace = "default"
	AnyNamespace     = "*" // of services; no template can ask for it
)

// Query is one question to a source. Equal queries share an answer.
type Query struct {
	Kind Kind   `json:"kind"`
	Path string `json:"path,omitempty"`

	// Args holds the arguments of a write as a JSON object with sorted keys. It
	// may hold secrets, so it is never shown.
	Args string `json:"args,omitempty"`

	Tag        string `json:"tag,omitempty"`
	Near       string `json:"near,omitempty"`
	Datacenter string `json:"datacenter,omitempty"`

	// Namespace is that of a variable or a service. Empty means the job's own.
	Namespace string `json:"namespace,omitempty"`

	// Alias is set if the template made the path from a secret. It is shown in the
	// path's place, in addresses too, and is the same for the same query.
	Alias string `json:"alias,omitempty"`
}

// Subject is what the query asks about, in a form that may be shown.
func (q Query) Subject() string { return cmp.Or(q.Alias, q.tagged()) }

func (q Query) tagged() string {
	if q.Tag == "" {
		return q.Path
	}
	return q.Tag + "." + q.Path
}

// String names the query for people.
func (q Query) String() string { return strings.TrimSuffix(string(q.Kind)+" "+q.Subject(), " ") }

// Service returns the name and the tag that a query for a service stands for. A name
// may hold dots, so "a.b" is the service of that name if there is one, or else b tagged a.
func (q Query) Service(names []string) (name, tag string) {
	whole := q.tagged()
	for name, dotted := whole, true; dotted; _, name, dotted = strings.Cut(name, ".") {
		if slices.Contains(names, name) {
			return name, strings.TrimSuffix(strings.TrimSuffix(whole, name), ".")
		}
	}
	return q.Path, q.Tag
}

// Answer is a source's reply. The query's kind says which field is set.
type Answer struct {
	// Absent says that the source was reached and has no such thing.
	Absent bool `json:"absent,omitempty"`

	// FromTask says that a task could have written some of it.
	FromTask bool `json:"from_task,omitempty"`

	Text          []byte         `json:"text,omitempty"`
	Names         []string       `json:"names,omitempty"`
	Certificate   *Keypair       `json:"certificate,omitempty"`
	Secret        *Secret        `json:"secret,omitempty"`
	Pairs         []Pair         `json:"pairs,omitempty"`
	Instances     []Instance     `json:"instances,omitempty"`
	Catalog       []CatalogEntry `json:"catalog,omitempty"`
	Nodes         []Node         `json:"nodes,omitempty"`
	Variable      *Var           `json:"variable,omitempty"`
	Variables     []Var          `json:"variables,omitempty"`
	Registrations []Registration `json:"registrations,omitempty"`
}
