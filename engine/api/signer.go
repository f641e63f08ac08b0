package api

import (
	"time"

	"github.com/reconcile/reconcile/jobspec"
)

// The kinds of [Resource] that commands about X.509 take.
const (
	CertificateKind = "certificate"
	SignerKind      = "signer"
)

// Bundle is the roots of a signer.
type Bundle struct {
	Signer string        `json:"signer"`
	Roots  []Certificate `json:"roots"`
}

// Certificate is a root or a leaf. Serial and SHA256 are in hexadecimal.
type Certificate struct {
	Subject   string    `json:"subject"`
	Serial    string    `json:"serial"`
	SHA256    string    `json:"sha256"`
	NotBefore time.Time `json:"not_before"`
	NotAfter  time.Time `json:"not_after"`
	PEM       string    `json:"pem"`
}

// IssueRequest asks for a certificate that belongs to no task.
type IssueRequest struct {
	Signer     string          `json:"signer,omitempty"` // as for a [Bundle]
	CommonName string          `json:"common_name"`
	Hosts      []string        `json:"hosts,omitempty"` // DNS names and IP addresses
	URIs       []string        `json:"uris,omitempty"`
	KeyType    jobspec.KeyType `json:"key_type,omitempty"` // if empty, the CA may pick
	TTL        time.Duration   `json:"ttl_ns"`

	// Password, if set, asks for keystores too.
	Password *string `json:"password,omitempty"`

	// Token, if set, is what Vault is asked with, in place of the engine's.
	Token string `json:"token,omitempty"`
}

// Issued is the answer to an [IssueRequest]. Its files are those that a task would get.
type Issued struct {
	Signer      string       `json:"signer"`
	Certificate Certificate  `json:"certificate"`
	Files       []IssuedFile `json:"files"`
	Warning     string       `json:"warning,omitempty"`
}

// IssuedFile is one file of a certificate.
type IssuedFile struct {
	Name   string `json:"name"`
	Data   []byte `json:"data,omitempty"`
	Public bool   `json:"public,omitempty"`
}
