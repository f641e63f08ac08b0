package jobspec

import (
	"cmp"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
)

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
	Installs  []Install
	Change    ChangeMode
	Range     hcl.Range

	// These are false where the value is a default.
	AudienceStated, AlgorithmStated bool
}

var identitySchema = &blockSchema{
	label:      labelOptional,
	args:       "name:name aud:texts ttl:duration algorithm:ES256|RS256 env:bool file:bool filepath ~service_name !extra_claims:texts",
	public:     "name filepath",
	blocks:     []nested{installBlocks},
	changeMode: true,
}

func init() {
	registerInput(inputBlock[Identity]{name: "identity", schema: identitySchema, repeats: true, nameOf: (*decoder).identityName, decode: (*decoder).identity})
}

const identityTTL = time.Hour

var (
	ruleIdentityHasTwoNames                 = NewRule("identity-has-two-names", "Identity has two names")
	ruleTokenInTheEnvironmentWithoutRestart = NewRule("token-in-the-environment-without-restart", "Token in the environment without restart")
	ruleTwoIdentitiesForOneVariable         = NewRule("two-identities-for-one-variable", "Two identities for one variable")
)

func (d *decoder) identityName(n *node) string {
	name := n.word("name", cmp.Or(n.label(), defaultName))
	if len(n.labels) > 0 && name != n.label() {
		d.errorf(n.at("name"), ruleIdentityHasTwoNames, "The label is %q and name is %q. Keep one.", n.label(), name)
	}
	return name
}

func (d *decoder) identity(n *node) *Identity {
	name := d.identityName(n)
	id := &Identity{
		Name:      name,
		Audience:  d.texts(n, "aud", forInputs),
		TTL:       identityTTL,
		Algorithm: Algorithm(n.word("algorithm", string(defaultAlgorithm(name)))),
		Installs:  d.installs(n, false),
		Change:    d.changeMode(n),
		Range:     n.rng,

		AudienceStated: n.has("aud"), AlgorithmStated: n.has("algorithm"),
	}
	if n.duration("ttl", 0) != 0 { // Nomad takes zero for unset
		id.TTL = d.atLeast(n, "ttl", identityTTL, minTTL)
	}
	variable, path := "NOMAD_TOKEN_"+variableName(name), "secrets/nomad_"+name+".jwt"
	if name == defaultName {
		variable, path = "NOMAD_TOKEN", "secrets/nomad_token"
		if !id.AudienceStated {
			id.Audience = []string{"nomadproject.io"}
		}
	}
	if n.flag("env", false) {
		id.EnvName = variable
		d.setsVariable(n, variable, ruleTwoIdentitiesForOneVariable)
		d.checkTokenInEnv(n, variable, id.Change)
	}
	inFile := n.flag("file", n.has("filepath") || len(id.Installs) > 0)
	switch {
	case inFile:
		id.Path = d.destination(n, "filepath", path)
	case len(id.Installs) > 0:
		d.errorf(n.at("file"), ruleInvalidInstall, "install copies the token's file, and with file = false there is none.")
	case n.has("filepath"):
		d.warnf(n.at("filepath"), ruleSettingHasNoEffect, "filepath is not used with file = false.")
	}
	if id.Change.Mode != Noop && id.EnvName == "" && !inFile && !n.attr("file").failed() && !n.attr("env").failed() {
		d.warnf(id.Change.Range, ruleSettingHasNoEffect, "The task is not given this token, so a new one does not disturb it. Set file or env.")
	}
	return id
}

// defaultAlgorithm is RS256 for logins to Vault and Consul: set up for Nomad, they refuse ES256.
func defaultAlgorithm(identity string) Algorithm {
	if strings.HasPrefix(identity, "vault_") || strings.HasPrefix(identity, "consul_") {
		return RS256
	}
	return ES256
}

func (d *decoder) checkTokenInEnv(n *node, variable string, change ChangeMode) {
	if change.Mode != ModeRestart && !n.attr("change_mode").failed() && !n.block("change_mode").attr("mode").failed() {
		d.warnf(n.at("env"), ruleTokenInTheEnvironmentWithoutRestart,
			"A running process keeps the %s that it started with, even after it expires. Set change_mode = \"restart\", or read the token from its file.", variable)
	}
}
