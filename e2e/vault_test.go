package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
)

const (
	vaultTask  = "j/g.0/t"
	vaultLogin = "/v1/auth/jwt-nomad/login"
	vaultCreds = "/v1/database/creds/app"

	// vaultBlock logs in as the role that newVaultSite makes.
	vaultBlock = "vault {\n  role = \"app\"\n  change_mode = \"noop\"\n}\n"

	vaultPolicy = `
path "secret/data/app/*"     { capabilities = ["read", "create", "update"] }
path "secret/metadata/app/*" { capabilities = ["list"] }
path "kv/*"                  { capabilities = ["read", "list"] }
path "pki/issue/*"           { capabilities = ["update"] }
path "transit/*"             { capabilities = ["update"] }
path "database/creds/app"    { capabilities = ["read"] }
path "sys/leases/revoke/database/creds/app/*" { capabilities = ["update"] }
`
)

type vaultFields = map[string]any

// vaultSite is a site whose engine reaches a real Vault through a proxy.
type vaultSite struct {
	*site
	vault   *servers.Vault
	proxy   *vaultProxy
	listen  string
	trusted bool
}

// newVaultSite makes the role "app", whose tokens last an hour unless role says otherwise.
func newVaultSite(t *testing.T, role vaultFields) *vaultSite {
	t.Helper()
	v := &vaultSite{vault: servers.StartVault(t), listen: servers.FreeAddress(t)}
	v.proxy = newVaultProxy(t, v.vault.Address)
	v.site = newSite(t)
	v.env = []string{"VAULT_ADDR=" + v.proxy.url}
	v.vault.Write("sys/policies/acl/app", vaultFields{"policy": vaultPolicy})
	v.vault.Write("sys/auth/jwt-nomad", vaultFields{"type": "jwt"})
	v.setRole(role)
	return v
}

func (v *vaultSite) setRole(more vaultFields) {
	role := vaultFields{"role_type": "jwt", "bound_audiences": "vault.io", "user_claim": "sub", "token_policies": "app", "token_ttl": "1h"}
	for name, value := range more {
		role[name] = value
	}
	v.vault.Write("auth/jwt-nomad/role/app", role)
}

// job writes a job whose one task, vaultTask, is a witness.
func (v *vaultSite) job(blocks ...string) {
	v.write("job.hcl", oneGroup("", witness("t", strings.Join(blocks, "\n"))))
}

// run starts the engine. The first time, it has Vault trust the engine's keys.
func (v *vaultSite) run(flags ...string) *run {
	v.t.Helper()
	r := v.start(append([]string{"run", "job.hcl", "--listen", v.listen}, flags...)...)
	if !v.trusted {
		v.trusted = true
		v.vault.Write("auth/jwt-nomad/config", vaultFields{"jwks_url": v.awaitKeys(v.listen)})
	}
	return r
}

// awaitKeys waits until an engine publishes a key, and returns the URL.
func (s *site) awaitKeys(listen string) string {
	s.t.Helper()
	jwks := "http://" + listen + "/.well-known/jwks.json"
	s.eventually("a key is published", func() bool { return strings.Contains(vaultGet(jwks), `"kid"`) })
	return jwks
}

// vaultGet returns the body at a URL, or nothing.
func vaultGet(url string) string {
	response, err := http.Get(url)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

// put stores a secret of one field, "v", in version 2 of KV.
func (v *vaultSite) put(path, value string) {
	v.vault.Write("secret/data/"+path, vaultFields{"data": vaultFields{"v": value}})
}

// database has Vault make users of a real PostgreSQL, at database/creds/app.
func (v *vaultSite) database(ttl, maxTTL string) *servers.Postgres {
	pg := servers.StartPostgres(v.t)
	v.vault.Write("sys/mounts/database", vaultFields{"type": "database"})
	v.vault.Write("database/config/app", vaultFields{
		"plugin_name": "postgresql-database-plugin", "allowed_roles": "*", "username": pg.User, "password": pg.Password,
		"connection_url": "postgresql://{{username}}:{{password}}@" + pg.Host + ":" + pg.Port + "/postgres",
	})
	v.vault.Write("database/roles/app", vaultFields{
		"db_name": "app", "default_ttl": ttl, "max_ttl": maxTTL,
		"creation_statements": `CREATE ROLE "{{name}}" LOGIN PASSWORD '{{password}}' VALID UNTIL '{{expiration}}'`,
	})
	return pg
}

// leases returns the IDs of the database leases that stand.
func (v *vaultSite) leases() (ids []string) {
	for _, name := range v.vault.List("sys/leases/lookup/database/creds/app") {
		ids = append(ids, "database/creds/app/"+name)
	}
	return ids
}

// value returns what the witness's file now holds.
func (v *vaultSite) value() string { return v.read(v.taskPath(vaultTask, "local/value")) }

// started waits for the witness's nth start, and returns its note.
func (v *vaultSite) started(n int) note { return v.noted("start", n) }

func (v *vaultSite) noted(what string, n int) note {
	v.t.Helper()
	v.eventually(fmt.Sprintf("the task notes %s %d times", what, n), func() bool { return len(v.journal(vaultTask, what)) >= n })
	return v.journal(vaultTask, what)[n-1]
}

// vaultTemplate returns a template block.
func vaultTemplate(destination, mode, text string, attributes ...string) string {
	return fmt.Sprintf("template {\n  destination = %q\n  change_mode = %q\n  data = %q\n%s\n}\n", destination, mode, text, strings.Join(attributes, "\n"))
}

// vaultValue renders what put stored at a path.
func vaultValue(path, mode string) string {
	return vaultTemplate("local/value", mode, fmt.Sprintf(`{{ with secret %q }}{{ .Data.data.v }}{{ end }}`, "secret/"+path))
}

// vaultUser renders a database user and its password.
func vaultUser(mode string) string {
	return vaultTemplate("local/value", mode, `{{ with secret "database/creds/app" }}{{ .Data.username }}:{{ .Data.password }}{{ end }}`)
}

type vaultMode int

const (
	vaultUp vaultMode = iota
	vaultUnavailable
	vaultHanging
	vaultUnrouted // as a proxy answers once its back end has gone
)

// vaultProxy notes each request, and can fail as a real Vault cannot be made to.
type vaultProxy struct {
	url string

	mu       sync.Mutex
	mode     vaultMode
	changed  chan struct{}
	requests []vaultRequest
}

type vaultRequest struct {
	path, body, namespace string
	at                    time.Time
}

func newVaultProxy(t *testing.T, target string) *vaultProxy {
	to, err := url.Parse(target)
	must.NoError(t, err)
	p := &vaultProxy{changed: make(chan struct{})}
	forward := httputil.NewSingleHostReverseProxy(to)
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		p.mu.Lock()
		p.requests = append(p.requests, vaultRequest{r.URL.Path, string(body), r.Header.Get("X-Vault-Namespace"), time.Now()})
		mode, changed := p.mode, p.changed
		p.mu.Unlock()
		switch mode {
		case vaultUp:
			r.Header.Del("X-Vault-Namespace") // only the paid edition has them
			forward.ServeHTTP(w, r)
			return
		case vaultUnrouted:
			http.NotFound(w, r)
			return
		case vaultHanging:
			select {
			case <-changed:
			case <-r.Context().Done():
			}
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	t.Cleanup(func() {
		p.set(vaultUnavailable)
		server.Close()
	})
	p.url = server.URL
	return p
}

func (p *vaultProxy) set(mode vaultMode) {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.changed)
	p.mode, p.changed = mode, make(chan struct{})
}

// seen returns the requests whose path starts with prefix.
func (p *vaultProxy) seen(prefix string) []vaultRequest {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.requests), func(r vaultRequest) bool { return !strings.HasPrefix(r.path, prefix) })
}

func (p *vaultProxy) count(prefix string) int { return len(p.seen(prefix)) }

// awaitCalls waits for n more requests whose path starts with prefix.
func (v *vaultSite) awaitCalls(prefix string, n int) {
	v.t.Helper()
	want := v.proxy.count(prefix) + n
	v.eventually(fmt.Sprintf("Vault gets %d more calls to %s", n, prefix), func() bool { return v.proxy.count(prefix) >= want })
}
