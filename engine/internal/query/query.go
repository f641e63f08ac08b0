// Package query is the vocabulary between templates and their sources: what
// can be asked, and the shapes of the answers. Both are stored, so the JSON
// names here are part of the store's format.
package query

// Kind is what a query asks for.
type Kind string

// The kinds of query.
const (
	File        Kind = "file"        // Path as typed; answered in Text
	Identity    Kind = "identity"    // Path is its name; answered in Text
	Certificate Kind = "certificate" // Path is its name; answered in Certificate

	VaultRead  Kind = "vault.read"  // Path, with any "?version=N"; answered in Secret
	VaultWrite Kind = "vault.write" // Path and Args; answered in Secret
	VaultList  Kind = "vault.list"  // Path; answered in Names
	VaultPKI   Kind = "vault.pki"   // Path and Args; answered in Secret

	ConsulKey      Kind = "consul.key"      // Path; answered in Text
	ConsulTree     Kind = "consul.tree"     // Path is a prefix; answered in Pairs, at every depth
	ConsulService  Kind = "consul.service"  // Path is its name, Tag, Near; answered in Instances, of any health
	ConsulServices Kind = "consul.services" // answered in Catalog

	Variable     Kind = "var"      // Path; answered in Variable
	VariableList Kind = "var.list" // Path is a prefix; answered in Variables
	Service      Kind = "service"  // Path is its name, Tag; answered in Registrations
	Services     Kind = "services" // answered in Catalog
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
}

// String names the query for people.
func (q Query) String() string {
	s := string(q.Kind)
	if q.Path == "" {
		return s
	}
	if q.Tag != "" {
		return s + " " + q.Tag + "." + q.Path
	}
	return s + " " + q.Path
}

// Answer is a source's reply. The query's kind says which field is set.
type Answer struct {
	// Absent says that the source was reached and has no such thing.
	Absent bool `json:"absent,omitempty"`

	Text          []byte         `json:"text,omitempty"`
	Names         []string       `json:"names,omitempty"`
	Certificate   *Keypair       `json:"certificate,omitempty"`
	Secret        *Secret        `json:"secret,omitempty"`
	Pairs         []Pair         `json:"pairs,omitempty"`
	Instances     []Instance     `json:"instances,omitempty"`
	Catalog       []CatalogEntry `json:"catalog,omitempty"`
	Variable      *Var           `json:"variable,omitempty"`
	Variables     []Var          `json:"variables,omitempty"`
	Registrations []Registration `json:"registrations,omitempty"`
}
