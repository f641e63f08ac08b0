package jobspec

import (
	"cmp"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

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

var vaultSchema = &blockSchema{
	args:       "role namespace auth_path env:bool disable_file:bool ~cluster:fixed ~policies:texts ~allow_token_expiration:bool",
	changeMode: true,
}

// afterIdentities is the pass of the vault block, which logs in with an identity.
const afterIdentities = 1

func init() {
	registerInput(inputBlock[Vault]{name: "vault", schema: vaultSchema, inherited: true, pass: afterIdentities, decode: (*decoder).vault})
}

var ruleVaultBlockHasNoChangeMode = NewRule("vault-block-has-no-change-mode", "vault block has no change_mode")

func (d *decoder) vault(n *node) *Vault {
	v := &Vault{
		Role:        d.text(n, "role", forInputs),
		Namespace:   d.text(n, "namespace", forInputs),
		AuthPath:    cmp.Or(strings.Trim(d.text(n, "auth_path", forInputs), "/"), "jwt-nomad"),
		Identity:    d.loginIdentity(n),
		Env:         n.flag("env", true),
		DisableFile: n.flag("disable_file", false),
		Change:      d.changeMode(n),
		Range:       n.rng,
	}
	if v.Env {
		d.setsVariable(n, "VAULT_TOKEN", ruleVariableSetTwice)
	}
	if !v.DisableFile {
		d.writesFile(n, "secrets/vault_token")
	}
	if !changeStated(n) {
		d.warnf(n.rng, ruleVaultBlockHasNoChangeMode,
			"When the token is replaced Nomad restarts the task, but here the task is left alone. Write change_mode = \"restart\" for Nomad's behaviour, or \"noop\" to keep this one.")
	} else if n.flag("env", false) {
		d.checkTokenInEnv(n, "VAULT_TOKEN", v.Change)
	}
	return v
}

// loginIdentity returns the name of the identity that logs in. It gives the task a
// vault_default if that is needed and not declared.
func (d *decoder) loginIdentity(n *node) string {
	const fallback = "vault_" + defaultName
	for _, name := range []string{"vault_" + n.word("cluster", defaultName), fallback} {
		if d.hasInput("identity", name) {
			return name
		}
	}
	d.declareInput(inputName{"identity", fallback}, n)
	d.addInput(&Identity{Name: fallback, Audience: []string{"vault.io"}, TTL: identityTTL, Algorithm: RS256, Range: n.rng})
	return fallback
}
