package jobspec

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestTaskNamesAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"task named alloc", inGroup(`task "alloc" { driver = "x" } # here`), `error: cannot be named "alloc"`},
		{"task name with slash", inGroup(`task "a/b" { driver = "x" } # here`), "error: cannot hold a slash"},
	})
}

func TestDefaults(t *testing.T) {
	job := mustLoad(t, inJob(taskBlock("app", `
identity { file = true }
certificate "tls" {}
ca_bundle "roots" { signers = ["default"] }
vault {}
`+templateTo(`"x"`))), Options{})

	must.Eq(t, "default", job.Namespace)
	must.Eq(t, Service, job.Type)
	must.Eq(t, []*Signer{{Name: "default", TTL: 8760 * time.Hour, RenewAfter: 5840 * time.Hour, KeyType: ECDSAP256}}, job.Signers, withoutRanges)
	must.Eq(t, &Group{
		Name: "app", Label: "app", Count: 1, Update: Update{MaxParallel: 1, MinHealthyTime: time.Second, HealthyDeadline: 5 * time.Minute},
		Tasks: []*Task{{
			Name: "app", Driver: "raw_exec", KillTimeout: 5 * time.Second, InputTimeout: time.Minute,
			Logs: Logs{MaxFiles: 10, MaxFileBytes: 10 << 20},
			Identities: []*Identity{
				{Name: "default", Audience: []string{"nomadproject.io"}, TTL: time.Hour, Algorithm: ES256, Path: "secrets/nomad_token"},
				{Name: "vault_default", Audience: []string{"vault.io"}, TTL: time.Hour, Algorithm: RS256},
			},
			Certificates: []*Certificate{{
				Name: "tls", Signer: "default", Trust: []string{"default"}, Server: true, Client: true,
				KeyType: ECDSAP256, TTL: 24 * time.Hour, RenewAfter: 16 * time.Hour,
			}},
			CABundles: []*CABundle{{Name: "roots", Signers: []string{"default"}, Destination: "local/roots.crt"}},
			Templates: []*Template{{Data: "x", Destination: "x"}},
			Vault:     &Vault{AuthPath: "jwt-nomad", Identity: "vault_default", Env: true},
		}},
	}, job.Groups[0], withoutRanges)
}

func TestTasksInheritFromGroupAndJob(t *testing.T) {
	g := mustLoad(t, `
job shop {
  type = "sysbatch"
  meta = { a = "job", b = "job", c = "job" }
  vault { role = "job" }
  update { max_parallel = "3" }
  group web {
    meta { b = 2 }
    update { health_check = "task_states" }
    restart { delay = "1s" }
    task first {
      driver = "x"
      meta { c = true }
      restart { mode = "delay" }
      resources {
        network {
          port "http" { to = 80 }
        }
      }
    }
    task second {
      driver     = "x"
      depends_on = ["first", "web.first"]
      vault { role = "own" }
    }
  }
}`, Options{}).Groups[0]
	first, second := g.Tasks[0], g.Tasks[1]
	must.Eq(t, map[string]string{"a": "job", "b": "2", "c": "true"}, first.Meta)
	must.Eq(t, map[string]string{"a": "job", "b": "2", "c": "job"}, second.Meta)
	must.Eq(t, []string{"job", "own"}, []string{first.Vault.Role, second.Vault.Role})
	must.Eq(t, &Restart{Limited: true, Attempts: 3, Interval: 24 * time.Hour, Delay: time.Second}, first.Restart)
	must.True(t, second.Restart.Fail)
	must.Eq(t, Update{MaxParallel: 3, MinHealthyTime: time.Second, HealthyDeadline: 5 * time.Minute, IgnoreChecks: true}, g.Update)
	must.Eq(t, []Port{{Label: "http", To: 80}}, g.Ports)
	must.Eq(t, []TaskRef{{Group: "web", Task: "first"}}, second.DependsOn)
}
