package vault

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

func TestACredentialFileHoldsOneWordHoweverItWasSaved(t *testing.T) {
	v, path := &Vault{env: &resource.Env{Files: taskdir.Disk()}}, filepath.Join(t.TempDir(), "token")
	for text, problem := range map[string]string{
		"s3":                  "",
		"\ufeff s3\r\n":       "",
		"\xff\xfes\x003\x00":  "",
		"\n":                  "is empty",
		`{"token":"s3"}`:      "and nothing else",
		"token    s3\nttl 1h": "and nothing else",
	} {
		must.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		word, err := v.readCredential("token", path)
		if problem == "" {
			must.NoError(t, err)
			must.Eq(t, "s3", word)
		} else {
			must.ErrorContains(t, err, problem)
			must.StrNotContains(t, err.Error(), "s3")
		}
	}
}

func TestLoginFlagsThatDoNotGoTogetherAreRefused(t *testing.T) {
	for _, l := range []Login{{TokenFile: "a", RoleIDFile: "b"}, {SecretIDFile: "a"}, {TokenFile: "a", AppRolePath: "b"}} {
		_, err := l.Resolve()
		must.ErrorContains(t, err, "--vault-role-id-file")
	}
}

func TestTheAppRoleMountMayBeWrittenAsVaultAgentHasIt(t *testing.T) {
	for written, want := range map[string]string{"": "approle", "hosts/": "hosts", "auth/approle": "approle", "/auth/a/b/": "a/b", "authors": "authors"} {
		must.Eq(t, want, Login{AppRolePath: written}.appRolePath())
	}
}
