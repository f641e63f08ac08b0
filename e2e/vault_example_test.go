package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
)

// awkward is what shells, SQL and files of variables each give a meaning to.
const awkward = `#"'$\ ={}%;` + "`"

func TestVaultExampleLogsInWithAnAwkwardPasswordBesideADeniedJob(t *testing.T) {
	t.Parallel()
	for name, serve := range map[string]func(*vaultSite) *servers.Postgres{
		"made by Vault": func(v *vaultSite) *servers.Postgres {
			pg, policy := v.database("1h", "1h"), "length = 40\n"
			for _, c := range awkward {
				policy += fmt.Sprintf("rule \"charset\" {\n charset = %q\n min-chars = 1\n}\n", string(c))
			}
			v.vault.Write("sys/policies/password/awkward", vaultFields{"policy": policy})
			v.vault.Write("database/config/app", vaultFields{"password_policy": "awkward", "password_authentication": "scram-sha-256"})
			v.vault.Write("database/roles/orders", v.vault.Read("database/roles/app"))
			return pg
		},
		// A password policy takes no newline, so this one is stored where Vault would make it.
		"with newlines": func(v *vaultSite) *servers.Postgres {
			pg, password := servers.StartPostgres(v.t), " a"+awkward+"\nPGUSER=postgres \n"
			pg.Query("create role fixed login password $pw$" + password + "$pw$")
			v.vault.Write("sys/mounts/database", vaultFields{"type": "kv"})
			v.vault.Write("database/creds/orders", vaultFields{"username": "fixed", "password": password})
			return pg
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := newVaultSite(t, nil)
			pg := serve(v)
			v.env = append(v.env, "PATH="+pg.Bin+":"+os.Getenv("PATH"))
			v.vault.Write("sys/policies/acl/orders", vaultFields{"policy": `path "database/creds/orders" { capabilities = ["read"] }`})
			v.vault.Write("auth/jwt-nomad/role/orders", vaultFields{"role_type": "jwt", "bound_audiences": "vault.io", "user_claim": "sub", "token_policies": "orders"})

			example, err := os.ReadFile("../examples/jobs/vault-postgres.hcl")
			must.NoError(t, err)
			v.write("example.hcl", string(example))
			byEnvironment := shellTask("t",
				fmt.Sprintf(`psql -XAtw -h %s -p %s -d postgres -c "select 'environment ok'"; exec sleep 600`, pg.Host, pg.Port),
				strings.Replace(vaultBlock, `"app"`, `"orders"`, 1)+vaultTemplate("secrets/env", "restart",
					"{{ with secret \"database/creds/orders\" }}PGUSER={{ .Data.username }}\nPGPASSWORD={{ .Data.password }}{{ end }}", "env = true"))
			v.write("job.hcl", oneGroup("", byEnvironment))
			v.write("denied.hcl", strings.Replace(oneGroup("", witness("t", strings.Replace(vaultBlock, `"app"`, `"typo"`, 1))), `job "j"`, `job "denied"`, 1))

			r := v.run("example.hcl", "denied.hcl", "--var", "pg_host="+pg.Host, "--var", "pg_port="+pg.Port)
			r.expect(`access denied: Vault refuses to log in at auth/jwt-nomad/login for role "typo"`, 1)
			r.expect("query ok as", r.count("query ok as")+2)
			r.expect("environment ok", 1)
			must.Eq(t, 0, r.count("query failed"))
			must.SliceEmpty(t, v.journal("denied/g.0/t", ""))
			_, password, _ := strings.Cut(v.read(v.taskPath("orders/app.0/client", "secrets/database")), "\n")
			for _, c := range awkward {
				must.StrContains(t, password, string(c))
			}

			r.interrupt()
			v.eventually("Vault's users are gone", func() bool { return pg.Query("select count(*) from pg_roles where rolname like 'v-%'") == "0" })
		})
	}
}
