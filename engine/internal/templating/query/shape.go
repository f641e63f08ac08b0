package query

import (
	"encoding/json"
	"time"
)

// Keypair is one issuance of a certificate block, as PEM.
type Keypair struct {
	Cert string `json:"cert"`
	Key  string `json:"key"`
	CA   string `json:"ca"`
}

// Secret is Vault's reply to a read or write.
type Secret struct {
	RequestID     string          `json:"request_id,omitempty"`
	LeaseID       string          `json:"lease_id,omitempty"`
	LeaseDuration int             `json:"lease_duration,omitempty"` // seconds, as first granted
	Renewable     bool            `json:"renewable,omitempty"`
	Data          json.RawMessage `json:"data,omitempty"`
	Auth          json.RawMessage `json:"auth,omitempty"`
	Warnings      []string        `json:"warnings,omitempty"`
}

// Pair is one key in Consul, by its whole path.
type Pair struct {
	Path  string `json:"path"`
	Value []byte `json:"value"`
	Flags uint64 `json:"flags,omitempty"`

	CreateIndex uint64 `json:"create_index,omitempty"`
	ModifyIndex uint64 `json:"modify_index,omitempty"`
	LockIndex   uint64 `json:"lock_index,omitempty"`
	Session     string `json:"session,omitempty"`
}

// Instance is one instance of a service in Consul.
type Instance struct {
	ID                  string            `json:"id"`
	Name                string            `json:"name"`
	Address             string            `json:"address"`
	Port                int               `json:"port"`
	Tags                []string          `json:"tags,omitempty"`
	Meta                map[string]string `json:"meta,omitempty"`
	Status              string            `json:"status"`
	Node                string            `json:"node"`
	NodeID              string            `json:"node_id,omitempty"`
	NodeAddress         string            `json:"node_address"`
	NodeTaggedAddresses map[string]string `json:"node_tagged_addresses,omitempty"`
	NodeMeta            map[string]string `json:"node_meta,omitempty"`

	TaggedAddresses map[string]Endpoint `json:"tagged_addresses,omitempty"`
	Weights         Weights             `json:"weights,omitzero"`
	Checks          []Check             `json:"checks,omitempty"`
}

// Endpoint is another address of an instance. Templates see it, and the two types
// below, as they are, so their names in JSON are Consul's.
type Endpoint struct {
	Address string
	Port    int
}

// Weights is an instance's share of the load, by its health.
type Weights struct{ Passing, Warning int }

// Check is one health check of an instance, or of its node.
type Check struct {
	Node, CheckID, Name, Status, Notes, Output string
	ServiceID, ServiceName                     string
	ServiceTags                                []string
	Type, Namespace, Partition                 string
}

// Node is a node in Consul's catalog. Templates see it as it is.
type Node struct {
	ID, Node, Address, Datacenter string
	TaggedAddresses, Meta         map[string]string
}

// CatalogEntry is the name of a service and every tag that its instances have.
type CatalogEntry struct {
	Name string   `json:"name"`
	Tags []string `json:"tags,omitempty"`
}

// Var is a variable. In a list it has no items.
type Var struct {
	Path     string            `json:"path"`
	Items    map[string]string `json:"items,omitempty"`
	Created  time.Time         `json:"created"`
	Modified time.Time         `json:"modified"`

	Namespace string `json:"namespace,omitempty"` // empty for the default one
}

// Registration is one instance of a service block.
type Registration struct {
	ID         string   `json:"id"`
	Name       string   `json:"name"`
	Address    string   `json:"address"`
	Port       int      `json:"port"`
	Tags       []string `json:"tags,omitempty"`
	Node       string   `json:"node"`
	Namespace  string   `json:"namespace"`
	Datacenter string   `json:"datacenter,omitempty"`
	JobID      string   `json:"job_id"`
	AllocID    string   `json:"alloc_id"`
}
