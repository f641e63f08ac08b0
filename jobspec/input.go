package jobspec

import (
	"io/fs"
	"net/netip"
	"time"

	"github.com/hashicorp/hcl/v2"
)

// Paths that the engine writes, such as Destination, are clean, slash-separated
// and relative to the task directory. They start with "../alloc/" or stay
// inside. Paths that it reads, such as NamesFile, are absolute or relative.

// Mode is what a task gets when one of its inputs changes.
type Mode string

// The change modes. Every way of saying nothing is read as Noop.
const (
	Noop        Mode = ""
	ModeSignal  Mode = "signal"
	ModeRestart Mode = "restart"
	ModeScript  Mode = "script"
)

// ChangeMode is a change_mode in either spelling. Fields that do not apply to
// the mode are zero, so a noop is always the zero value.
type ChangeMode struct {
	Mode        Mode
	Signal      string // canonical, as "SIGHUP"
	Script      Command
	FailOnError bool
	Splay       time.Duration
	Range       hcl.Range
}

// Command is a program to run, with a limit on how long it may take.
type Command struct {
	Command string
	Args    []string
	Timeout time.Duration
}

// Algorithm is a JWT signing algorithm.
type Algorithm string

// The algorithms that identities can use.
const (
	ES256 Algorithm = "ES256"
	RS256 Algorithm = "RS256"
)

// Identity is an identity block.
type Identity struct {
	Name      string // "default" for the unnamed one
	Audience  []string
	TTL       time.Duration
	Algorithm Algorithm
	EnvName   string // the variable that gets the token; empty for none
	Path      string // the file that gets the token; empty for none
	Change    ChangeMode
	Range     hcl.Range

	// These are false where the value is a default.
	AudienceStated, AlgorithmStated bool
}

// KeyType is the kind and size of a private key.
type KeyType string

// The key types.
const (
	ECDSAP256 KeyType = "ecdsa-p256"
	ECDSAP384 KeyType = "ecdsa-p384"
	Ed25519   KeyType = "ed25519"
	RSA2048   KeyType = "rsa-2048"
	RSA4096   KeyType = "rsa-4096"
)

// Signer is a signer block. It is either generated, or read from CertFile and KeyFile.
type Signer struct {
	Name       string
	TTL        time.Duration
	RenewAfter time.Duration // at most 80% of TTL
	KeyType    KeyType
	CertFile   string // absolute
	KeyFile    string // absolute
	Range      hcl.Range
}

// Certificate is a certificate block. Its files go in secrets/NAME.
type Certificate struct {
	Name        string
	Signer      string
	Trust       []string // the signers whose roots go in ca.crt
	CommonName  string
	DNSNames    []string
	IPAddresses []netip.Addr
	URIs        []string
	NamesFile   string
	Server      bool
	Client      bool
	KeyType     KeyType
	TTL         time.Duration
	RenewAfter  time.Duration // at most 80% of TTL
	PKCS12      *PKCS12
	Change      ChangeMode

	Range, NamesFileRange hcl.Range
}

// PKCS12 asks for a certificate's keystore and truststore.
type PKCS12 struct {
	Password string
}

// CABundle is a ca_bundle block.
type CABundle struct {
	Name        string
	Signers     []string
	Files       []string
	Destination string
	Change      ChangeMode

	Range, FilesRange hcl.Range
}

// Template is a template block. It has Source or else Data.
type Template struct {
	Source      string
	Data        string
	Destination string
	Env         bool
	Once        bool
	UID, GID    *int

	// Perms is zero unless PermsStated. Such a file is private to the task, or
	// in alloc/ to its group's tasks.
	Perms       fs.FileMode
	PermsStated bool

	LeftDelimiter, RightDelimiter string // empty for the default

	// AllowMissingKeys is set when error_on_missing_key = false is written.
	AllowMissingKeys bool

	WaitMin, WaitMax time.Duration
	Verify           *Command

	Change ChangeMode
	// ChangeStated is false when the block has no change_mode at all.
	ChangeStated bool

	Range       hcl.Range
	SourceRange hcl.Range

	data *attr
	file *file
}

// RegistryAuth is a registry_auth block. Exactly one of Identity, TokenFile and
// VaultPath is set. It writes secrets/NAME/config.json.
type RegistryAuth struct {
	Name       string
	Registries []string
	Username   string
	Identity   string
	TokenFile  string
	VaultPath  string
	VaultField string
	Change     ChangeMode

	Range, TokenFileRange hcl.Range
}

// Vault is the vault block of a task, or the one that it inherits.
type Vault struct {
	Role        string
	Namespace   string
	AuthPath    string
	Identity    string // the name of the identity that logs in
	Env         bool
	DisableFile bool
	Change      ChangeMode
	Range       hcl.Range
}
