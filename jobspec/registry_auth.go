package jobspec

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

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
	Installs   []Install
	Change     ChangeMode

	Range, TokenFileRange hcl.Range
}

var registryAuthSchema = &blockSchema{
	label:      labelRequired,
	args:       "+registries:texts username identity:name token_file",
	public:     "identity token_file",
	blocks:     []nested{{"vault_secret", vaultSecretSchema}, installBlocks},
	changeMode: true,
}

var vaultSecretSchema = &blockSchema{args: "+path +field", public: "path"}

// afterVault is the pass of a block that may name the identity which the vault block implies.
const afterVault = afterIdentities + 1

func init() {
	registerInput(inputBlock[RegistryAuth]{name: "registry_auth", schema: registryAuthSchema, repeats: true, pass: afterVault, decode: (*decoder).registryAuth})
}

var (
	ruleInvalidRegistryAuth = NewRule("invalid-registry-auth", "Invalid registry_auth")
	ruleUnknownIdentity     = NewRule("unknown-identity", "Unknown identity")
)

func (d *decoder) registryAuth(n *node) *RegistryAuth {
	secret := n.block("vault_secret")
	a := &RegistryAuth{
		Name:       n.label(),
		Registries: d.texts(n, "registries", forInputs),
		Username:   d.text(n, "username", forInputs),
		Identity:   n.word("identity", ""),
		TokenFile:  readPath(d.text(n, "token_file", forPaths)),
		VaultPath:  d.text(secret, "path", forInputs),
		VaultField: d.text(secret, "field", forInputs),
		Installs:   d.installs(n, false),
		Change:     d.changeMode(n),
		Range:      n.rng,
	}
	a.TokenFileRange = n.at("token_file")
	sources := slices.DeleteFunc([]bool{n.has("identity"), n.has("token_file"), secret != nil}, func(set bool) bool { return !set })
	if len(sources) > 1 || len(sources) == 0 && !n.partial {
		d.errorf(n.rng, ruleInvalidRegistryAuth, "It needs exactly one of identity, token_file and vault_secret, and has %d.", len(sources))
	}
	if a.Identity != "" && !d.hasInput("identity", a.Identity) && !d.source.node.partial {
		d.errorf(n.at("identity"), ruleUnknownIdentity, "The task has no identity %q.%s", a.Identity, d.suggestInput("identity", a.Identity))
	}
	if n.attr("registries").usable() && (len(a.Registries) == 0 || slices.Contains(a.Registries, "")) {
		d.errorf(n.at("registries"), ruleInvalidValue, "registries: at least one is required, and none can be empty.")
	}
	if strings.Contains(a.Username, ":") && !d.pending(n, "username", a.Username) {
		d.errorf(n.at("username"), ruleInvalidValue, "username: a colon would be read as the start of the password.")
	}
	d.writesFile(n, "secrets/"+a.Name+"/config.json")
	return a
}
