package servers

import (
	"crypto/rand"
	"crypto/tls"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/hashicorp/vault/api"
	"github.com/shoenig/test/must"
)

// Vault is a development server, with version 2 of KV at secret/. Its methods act as
// root, and fail the test on an error.
type Vault struct {
	Program string
	Address string // a URL
	Token   string // the root token
	CACert  string // the file that vouches for it, if it uses TLS

	// Stop kills it.
	Stop func()

	t      testing.TB
	client *api.Client
}

// StartVault starts a Vault that lasts as long as the test.
func StartVault(t testing.TB) *Vault {
	t.Helper()
	return startVault(t, false)
}

// StartVaultTLS is [StartVault] with TLS, under a CA of its own.
func StartVaultTLS(t testing.TB) *Vault {
	t.Helper()
	return startVault(t, true)
}

func startVault(t testing.TB, secure bool) *Vault {
	t.Helper()
	dir, address := t.TempDir(), FreeAddress(t)
	v := &Vault{Program: Require(t, "vault"), Address: "http://" + address, Token: rand.Text(), t: t}
	cmd := exec.Command(v.Program, "server", "-dev", "-dev-no-store-token", "-dev-listen-address="+address, "-dev-root-token-id="+v.Token)
	cmd.Env = []string{"HOME=" + dir, "PATH=" + os.Getenv("PATH")}
	if secure {
		v.Address, v.CACert = "https://"+address, filepath.Join(dir, "vault-ca.pem")
		cmd.Args = append(cmd.Args, "-dev-tls", "-dev-tls-cert-dir="+dir)
	}
	v.Stop = runDaemon(t, cmd, os.Kill, func() bool {
		// The last thing to come up is KV, which takes no writes until it has upgraded itself.
		if v.connect() != nil {
			return false
		}
		_, err := v.client.Logical().Write("secret/config", map[string]any{"max_versions": 10})
		return err == nil
	})
	return v
}

// connect takes nothing from the VAULT_ variables of whoever runs the tests.
func (v *Vault) connect() (err error) {
	transport := &http.Transport{TLSClientConfig: &tls.Config{}, DisableKeepAlives: true}
	config := &api.Config{Address: v.Address, HttpClient: &http.Client{Transport: transport}}
	if err := config.ConfigureTLS(&api.TLSConfig{CACert: v.CACert}); err != nil {
		return err
	}
	if v.client, err = api.NewClient(config); err == nil {
		v.client.SetToken(v.Token)
		v.client.ClearNamespace()
	}
	return err
}

// Write is `vault write`.
func (v *Vault) Write(path string, fields map[string]any) {
	v.t.Helper()
	_, err := v.client.Logical().Write(path, fields)
	must.NoError(v.t, err)
}

// Call is [Vault.Write] for a path that answers.
func (v *Vault) Call(path string, fields map[string]any) map[string]any {
	v.t.Helper()
	secret, err := v.client.Logical().Write(path, fields)
	must.NoError(v.t, err)
	must.NotNil(v.t, secret)
	return secret.Data
}

// Read is `vault read`.
func (v *Vault) Read(path string) map[string]any {
	v.t.Helper()
	secret, err := v.client.Logical().Read(path)
	must.NoError(v.t, err)
	must.NotNil(v.t, secret)
	return secret.Data
}

// Delete is `vault delete`.
func (v *Vault) Delete(path string) {
	v.t.Helper()
	_, err := v.client.Logical().Delete(path)
	must.NoError(v.t, err)
}

// List is `vault list`.
func (v *Vault) List(path string) (names []string) {
	v.t.Helper()
	secret, err := v.client.Logical().List(path)
	must.NoError(v.t, err)
	if secret != nil {
		keys, _ := secret.Data["keys"].([]any)
		for _, key := range keys {
			names = append(names, key.(string))
		}
	}
	return names
}

// NewToken is `vault token create`.
func (v *Vault) NewToken(fields map[string]any) string {
	v.t.Helper()
	secret, err := v.client.Logical().Write("auth/token/create", fields)
	must.NoError(v.t, err)
	return secret.Auth.ClientToken
}

// NewTokenOfRole is `vault token create -role`.
func (v *Vault) NewTokenOfRole(role string) string {
	v.t.Helper()
	secret, err := v.client.Logical().Write("auth/token/create/"+role, nil)
	must.NoError(v.t, err)
	return secret.Auth.ClientToken
}

// Knows reports whether a token is good.
func (v *Vault) Knows(token string) bool {
	_, err := v.client.Auth().Token().Lookup(token)
	return err == nil
}
