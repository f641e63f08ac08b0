package vault

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/jobspec"
)

// Login is where the engine gets its own token from, in place of VAULT_TOKEN.
type Login struct {
	// TokenFile holds a token that another program may replace.
	TokenFile string

	// With RoleIDFile the engine logs in by AppRole. AppRolePath is "approle" if empty.
	RoleIDFile, SecretIDFile, AppRolePath string
}

// Resolve checks the settings, and makes the paths absolute.
func (l Login) Resolve() (_ Login, err error) {
	switch {
	case l.TokenFile != "" && l.RoleIDFile != "":
		return l, errors.New("give --vault-token-file or --vault-role-id-file, but not both")
	case l.RoleIDFile == "" && (l.SecretIDFile != "" || l.AppRolePath != ""):
		return l, errors.New("an AppRole login needs --vault-role-id-file")
	}
	for _, path := range []*string{&l.TokenFile, &l.RoleIDFile, &l.SecretIDFile} {
		if *path != "" && err == nil {
			*path, err = filepath.Abs(*path)
		}
	}
	return l, err
}

// Files lists the files that are named.
func (l Login) Files() []string {
	return slices.DeleteFunc([]string{l.TokenFile, l.RoleIDFile, l.SecretIDFile}, func(path string) bool { return path == "" })
}

// readCredential returns the one word that a file holds. No error quotes the file.
func (v *Vault) readCredential(what, path string) (string, error) {
	raw, err := v.env.Files.Read(taskdir.Scope{Anywhere: true}, path)
	if err == nil {
		raw, err = jobspec.DecodeText(raw)
	}
	word := strings.TrimSpace(string(raw))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("the Vault %s file %s does not exist", what, path)
	case errors.Is(err, fs.ErrPermission):
		return "", fmt.Errorf("%w: the Vault %s file %s is not readable by the user that runs reconcile", fault.ErrDenied, what, path)
	case err != nil:
		return "", fmt.Errorf("reading the Vault %s file %s: %w", what, path, err)
	case word == "":
		return "", fmt.Errorf("the Vault %s file %s is empty", what, path)
	case strings.HasPrefix(word, "{") || strings.ContainsFunc(word, func(r rune) bool { return r <= ' ' || r > '~' }):
		return "", fmt.Errorf("the Vault %[1]s file %[2]s must hold the %[1]s and nothing else", what, path)
	}
	return word, nil
}

// engineCaller returns the engine's token as it is now, and false if it has none that stands.
func (v *Vault) engineCaller() (as caller, stands bool, err error) {
	token, who := v.config.Token, "the engine's VAULT_TOKEN"
	switch login := v.config.Login; {
	case login.RoleIDFile != "":
		var r appRoleRecord
		found, err := v.get(appRoleKey, &r)
		return v.appRoleCaller(r.Token), found && r.Token.ID != "" && !r.Token.ended(v.env.Now()), err
	case login.TokenFile != "":
		token, err = v.readCredential("token", login.TokenFile)
		who = "the token in " + login.TokenFile
	case token == "":
		// The call is still made, as a Vault Proxy may add a token to it.
		who = "a task with no vault block, while VAULT_TOKEN is not set"
	}
	return caller{ID: v.env.Store.Digest("vault token", []byte(token)), Token: token, Namespace: v.config.Namespace, Who: who}, err == nil, err
}
