package jobspec

import (
	"cmp"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	ruleEnvironmentChangesOnlyOnRestart     = NewRule("environment-changes-only-on-restart", "Environment changes only on restart")
	ruleIdentityHasTwoNames                 = NewRule("identity-has-two-names", "Identity has two names")
	ruleInvalidRegistryAuth                 = NewRule("invalid-registry-auth", "Invalid registry_auth")
	ruleTemplateHasNoText                   = NewRule("template-has-no-text", "Template has no text")
	ruleTemplateHasSourceAndData            = NewRule("template-has-source-and-data", "Template has source and data")
	ruleTokenInTheEnvironmentWithoutRestart = NewRule("token-in-the-environment-without-restart", "Token in the environment without restart")
	ruleTwoIdentitiesForOneVariable         = NewRule("two-identities-for-one-variable", "Two identities for one variable")
	ruleUnknownIdentity                     = NewRule("unknown-identity", "Unknown identity")
	ruleVaultBlockHasNoChangeMode           = NewRule("vault-block-has-no-change-mode", "vault block has no change_mode")
)

const (
	minTTL      = 3 * time.Second
	identityTTL = time.Hour
	defaultName = "default" // of the unnamed identity, and of the built-in signer
)

// inputs fills in what the task depends on, and checks the paths that it writes.
func (d *decoder) inputs(t *Task) {
	t.Identities, t.Certificates, t.CABundles, t.Templates, t.RegistryAuths = nil, nil, nil, nil, nil
	n := d.source.node
	identities, certificates, bundles, auths := names{}, names{}, names{}, names{}
	for _, b := range n.blocks {
		switch b.name {
		case "identity":
			if name := d.identityName(b); identities.declare(d.report, b.name, name, b.rng) {
				t.Identities = append(t.Identities, d.identity(b, name))
			}
		case "certificate":
			if certificates.declare(d.report, b.name, b.label(), b.rng) {
				t.Certificates = append(t.Certificates, d.certificate(b))
			}
		case "ca_bundle":
			if bundles.declare(d.report, b.name, b.label(), b.rng) {
				t.CABundles = append(t.CABundles, d.caBundle(b))
			}
		case "template":
			t.Templates = append(t.Templates, d.template(b))
		}
	}
	if v := d.source.vault; v != nil {
		t.Vault = d.vault(v, identities)
		if _, declared := identities[t.Vault.Identity]; !declared {
			identities[t.Vault.Identity] = v.rng
			t.Identities = append(t.Identities, &Identity{Name: t.Vault.Identity, Audience: []string{"vault.io"}, TTL: identityTTL, Algorithm: RS256, Range: v.rng})
		}
	}
	for b := range n.all("registry_auth") {
		if auths.declare(d.report, b.name, b.label(), b.rng) {
			t.RegistryAuths = append(t.RegistryAuths, d.registryAuth(b, identities))
		}
	}
	variables := map[string]*Identity{}
	for _, id := range t.Identities {
		if first := variables[id.EnvName]; first != nil && id.EnvName != "" {
			d.errorf(id.Range, ruleTwoIdentitiesForOneVariable, "%s is also set by the identity at %s.", id.EnvName, place(first.Range))
		}
		variables[id.EnvName] = id
	}
	checkWrites(d.report, d.writes, false)
}

func (d *decoder) identityName(n *node) string {
	name := n.word("name", cmp.Or(n.label(), defaultName))
	if len(n.labels) > 0 && name != n.label() {
		d.errorf(n.at("name"), ruleIdentityHasTwoNames, "The label is %q and name is %q. Keep one.", n.label(), name)
	}
	return name
}

func (d *decoder) identity(n *node, name string) *Identity {
	id := &Identity{
		Name:      name,
		Audience:  d.texts(n, "aud", forInputs),
		TTL:       d.atLeast(n, "ttl", identityTTL, minTTL),
		Algorithm: Algorithm(n.word("algorithm", string(defaultAlgorithm(name)))),
		Change:    d.changeMode(n),
		Range:     n.rng,

		AudienceStated: n.has("aud"), AlgorithmStated: n.has("algorithm"),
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
		d.checkTokenInEnv(n, variable, id.Change)
	}
	if n.flag("file", n.has("filepath")) {
		id.Path = d.destination(n, "filepath", path)
	} else if n.has("filepath") {
		d.warnf(n.at("filepath"), ruleSettingHasNoEffect, "filepath is not used with file = false.")
	}
	if id.Change.Mode != Noop && id.EnvName == "" && !n.flag("file", n.has("filepath")) && !n.attr("file").failed() && !n.attr("env").failed() {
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

func (d *decoder) vault(n *node, identities names) *Vault {
	v := &Vault{
		Role:        d.text(n, "role", forInputs),
		Namespace:   d.text(n, "namespace", forInputs),
		AuthPath:    cmp.Or(strings.Trim(d.text(n, "auth_path", forInputs), "/"), "jwt-nomad"),
		Identity:    "vault_default",
		Env:         n.flag("env", true),
		DisableFile: n.flag("disable_file", false),
		Change:      d.changeMode(n),
		Range:       n.rng,
	}
	if name := "vault_" + n.word("cluster", defaultName); identities[name].Filename != "" {
		v.Identity = name
	}
	if !v.DisableFile {
		d.writes = append(d.writes, write{path: "secrets/vault_token", by: n.name, at: n.rng})
	}
	if !changeStated(n) {
		d.warnf(n.rng, ruleVaultBlockHasNoChangeMode,
			"When the token is replaced Nomad restarts the task, but here the task is left alone. Write change_mode = \"restart\" for Nomad's behaviour, or \"noop\" to keep this one.")
	} else if n.flag("env", false) {
		d.checkTokenInEnv(n, "VAULT_TOKEN", v.Change)
	}
	return v
}

func (d *decoder) template(n *node) *Template {
	t := &Template{
		Source:           readPath(d.text(n, "source", forPaths)),
		Data:             d.text(n, "data", forTemplates),
		Destination:      d.destination(n, "destination", ""),
		Env:              n.flag("env", false),
		Once:             n.flag("once", false),
		Perms:            d.perms(n),
		PermsStated:      n.has("perms"),
		UID:              d.owner(n, "uid"),
		GID:              d.owner(n, "gid"),
		LeftDelimiter:    n.word("left_delimiter", ""),
		RightDelimiter:   n.word("right_delimiter", ""),
		AllowMissingKeys: !n.flag("error_on_missing_key", true),
		Change:           d.changeMode(n),
		ChangeStated:     changeStated(n),
		Range:            n.rng,
		SourceRange:      n.at("data"),
		data:             n.attr("data"),
		file:             d.file,
	}
	if n.has("source") {
		t.SourceRange = n.at("source")
	}
	if n.has("source") && n.has("data") {
		d.errorf(n.attr("data").nameRange, ruleTemplateHasSourceAndData, "Give the text in data, or name a file in source, but not both.")
	} else if !n.has("source") && (t.data == nil || t.data.value.IsNull()) {
		d.errorf(n.rng, ruleTemplateHasNoText, "A template block needs data or source.")
	}
	if t.Env && (t.Change.Mode == ModeSignal || t.Change.Mode == ModeScript) {
		d.warnf(t.Change.Range, ruleEnvironmentChangesOnlyOnRestart, "With env = true, a %s does not give the running process the new variables.", t.Change.Mode)
	}
	if wait := n.block("wait"); wait != nil {
		t.WaitMin = wait.duration("min", 0)
		t.WaitMax = cmp.Or(wait.duration("max", 0), max(t.WaitMin, 4*t.WaitMin))
		if t.WaitMax < t.WaitMin {
			d.errorf(wait.at("max"), ruleDurationTooShort, "max must be at least min, which is %s.", formatDuration(t.WaitMin))
		}
	}
	if verify := n.block("verify"); verify != nil {
		t.Verify = new(d.command(verify))
	}
	return t
}

func (d *decoder) perms(n *node) fs.FileMode {
	text := n.word("perms", "0")
	bits, err := strconv.ParseUint(text, 8, 12)
	if err != nil {
		d.errorf(n.at("perms"), ruleInvalidValue, "perms: %q is not an octal file mode such as \"0640\".", text)
		return 0
	}
	mode := fs.FileMode(bits).Perm()
	for i, special := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if bits&(0o1000<<i) != 0 {
			mode |= special
		}
	}
	return mode
}

// owner reads a uid or gid, where -1 means none.
func (d *decoder) owner(n *node, name string) *int {
	if id := d.between(n, name, -1, -1, unbounded); id >= 0 {
		return &id
	}
	return nil
}

func (d *decoder) registryAuth(n *node, identities names) *RegistryAuth {
	secret := n.block("vault_secret")
	a := &RegistryAuth{
		Name:       n.label(),
		Registries: d.texts(n, "registries", forInputs),
		Username:   d.text(n, "username", forInputs),
		Identity:   n.word("identity", ""),
		TokenFile:  readPath(d.text(n, "token_file", forPaths)),
		VaultPath:  d.text(secret, "path", forInputs),
		VaultField: d.text(secret, "field", forInputs),
		Change:     d.changeMode(n),
		Range:      n.rng,
	}
	a.TokenFileRange = n.at("token_file")
	sources := slices.DeleteFunc([]bool{n.has("identity"), n.has("token_file"), secret != nil}, func(set bool) bool { return !set })
	if len(sources) > 1 || len(sources) == 0 && !n.partial {
		d.errorf(n.rng, ruleInvalidRegistryAuth, "It needs exactly one of identity, token_file and vault_secret, and has %d.", len(sources))
	}
	if _, declared := identities[a.Identity]; a.Identity != "" && !declared && !d.source.node.partial {
		d.errorf(n.at("identity"), ruleUnknownIdentity, "The task has no identity %q.%s", a.Identity, d.suggest(a.Identity, maps.Keys(identities)))
	}
	if n.attr("registries").usable() && (len(a.Registries) == 0 || slices.Contains(a.Registries, "")) {
		d.errorf(n.at("registries"), ruleInvalidValue, "registries: at least one is required, and none can be empty.")
	}
	if strings.Contains(a.Username, ":") && !d.pending(n, "username", a.Username) {
		d.errorf(n.at("username"), ruleInvalidValue, "username: a colon would be read as the start of the password.")
	}
	d.writes = append(d.writes, write{path: "secrets/" + a.Name + "/config.json", by: n.name, at: n.rng})
	return a
}
