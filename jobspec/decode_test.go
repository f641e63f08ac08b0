package jobspec

import (
	"io/fs"
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/hashicorp/hcl/v2"
	"github.com/shoenig/test/must"
)

var withoutRanges = must.Cmp(cmpopts.IgnoreTypes(hcl.Range{}), cmpopts.IgnoreUnexported(Task{}, Template{}), cmpopts.EquateComparable(netip.Addr{}))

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
		Name: "app", Count: 1, Update: Update{MaxParallel: 1, MinHealthyTime: time.Second, HealthyDeadline: 5 * time.Minute},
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

func TestInputsAreDecoded(t *testing.T) {
	task := mustLoadTask(t, inTask(`
identity "push" {
  aud       = ["r"]
  ttl       = "1d"
  algorithm = "rs256"
  env       = true
  filepath  = "${NOMAD_SECRETS_DIR}/t"
  change_mode = "restart"
}
certificate "tls" {
  common_name  = "a"
  dns_names    = ["a.test"]
  ip_addresses = ["::1"]
  uris         = ["spiffe://a/b"]
  names_file   = "${NOMAD_ALLOC_DIR}/names"
  usages       = ["client"]
  key_type     = "ed25519"
  ttl          = "10s"
  renew_after  = "9s"
  pkcs12 { password = "p" }
}
template {
  source      = "./a.tpl"
  destination = "/local/a"
  perms       = 4750
  uid         = 0
  gid         = -1
  once        = "true"
  left_delimiter       = "[["
  error_on_missing_key = false
  wait { min = "1s" }
  verify { command = "check" }
}
registry_auth "hub" {
  registries = ["r"]
  username   = "u"
  vault_secret {
    path  = "kv/r"
    field = "f"
  }
}`))
	must.Eq(t, []*Identity{{
		Name: "push", Audience: []string{"r"}, TTL: 24 * time.Hour, Algorithm: RS256, EnvName: "NOMAD_TOKEN_push", Path: "secrets/t", Change: ChangeMode{Mode: ModeRestart},
		AudienceStated: true, AlgorithmStated: true,
	}}, task.Identities, withoutRanges)
	must.Eq(t, &Certificate{
		Name: "tls", Signer: "default", Trust: []string{"default"}, CommonName: "a", DNSNames: []string{"a.test"},
		IPAddresses: []netip.Addr{netip.IPv6Loopback()}, URIs: []string{"spiffe://a/b"}, NamesFile: "../alloc/names",
		Client: true, KeyType: Ed25519, TTL: 10 * time.Second, RenewAfter: 8 * time.Second, PKCS12: &PKCS12{Password: "p"},
	}, task.Certificates[0], withoutRanges)
	must.Eq(t, &Template{
		Source: "a.tpl", Destination: "local/a", Perms: 0o750 | fs.ModeSetuid, PermsStated: true, UID: new(0), Once: true, LeftDelimiter: "[[", AllowMissingKeys: true,
		WaitMin: time.Second, WaitMax: 4 * time.Second, Verify: &Command{Command: "check", Timeout: 5 * time.Second},
	}, task.Templates[0], withoutRanges)
	must.Eq(t, &RegistryAuth{Name: "hub", Registries: []string{"r"}, Username: "u", VaultPath: "kv/r", VaultField: "f"}, task.RegistryAuths[0], withoutRanges)
	must.Nil(t, task.Vault)
}

func TestBothSpellingsOfChangeModeAgree(t *testing.T) {
	script := ChangeMode{Mode: ModeScript, Script: Command{"reload", []string{"1"}, time.Second}, FailOnError: true}
	const settings = "command = \"reload\"\nargs = [1]\ntimeout = \"1s\"\nfail_on_error = true"
	for _, c := range []struct {
		want      ChangeMode
		spellings []string
	}{
		{ChangeMode{Mode: ModeSignal, Signal: "SIGHUP"}, []string{`change_mode = "signal"`, `change_mode { mode = "signal" }`}},
		{ChangeMode{Mode: ModeSignal, Signal: "SIGUSR1", Splay: time.Second}, []string{
			"change_mode = \"signal\"\nchange_signal = \"usr1\"\nsplay = \"1s\"", block("change_mode", `mode = "signal"`, `signal = "SigUsr1"`, `splay = "1s"`),
		}},
		{script, []string{"change_mode = \"script\"\n" + block("change_script", settings), block("change_mode", `mode = "script"`, settings)}},
	} {
		for _, spelling := range c.spellings {
			must.Eq(t, c.want, mustLoadTask(t, inTemplate(spelling)).Templates[0].Change, withoutRanges)
		}
	}
}

func TestEveryWayOfSayingNothingIsNoop(t *testing.T) {
	for _, spelling := range []string{"", `change_mode = ""`, `change_mode = "noop"`, "change_mode {}", `change_mode { mode = "noop" }`} {
		tpl := mustLoadTask(t, inTemplate(spelling)).Templates[0]
		must.Eq(t, ChangeMode{}, tpl.Change)
		must.Eq(t, spelling != "", tpl.ChangeStated)
	}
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
	must.Eq(t, &Restart{Attempts: 3, Interval: 24 * time.Hour, Delay: time.Second}, first.Restart)
	must.True(t, second.Restart.Fail)
	must.Eq(t, Update{MaxParallel: 3, MinHealthyTime: time.Second, HealthyDeadline: 5 * time.Minute, IgnoreChecks: true}, g.Update)
	must.Eq(t, []Port{{Label: "http", To: 80}}, g.Ports)
	must.Eq(t, []TaskRef{{"web", "first"}}, second.DependsOn)
}

func TestGroupServicesFallToTasks(t *testing.T) {
	tasks := mustLoad(t, inGroup(`
network {
  port "http" {}
}
service {
  name = "${TASKGROUP}-api"
  port = "http"
  check_restart {
    limit           = 3
    ignore_warnings = true
  }
  check {
    type = "http"
    path = "health/${NOMAD_ALLOC_INDEX}"
    header { Accept = ["a"] }
  }
  check { type = "http" }
  check {
    type    = "script"
    task    = "side"
    command = "true"
  }
}
service { task = "b" }
`+taskBlock("a", "")+taskBlock("b", "")+taskBlock("side", `lifecycle { hook = "prestart" }`)), Options{}).Groups[0].Tasks

	var got [][]string
	for _, task := range tasks {
		var all []string
		for _, s := range mustResolve(t, task, testInstance).Services {
			all = append(all, s.Name)
			for _, c := range s.Checks {
				all = append(all, "check "+c.Name)
			}
		}
		got = append(got, all)
	}
	must.Eq(t, [][]string{{"web-api", "check http", "check http-2"}, {"web-api", "check http", "check http-2", "shop-web"}, {"web-api", "check script"}}, got)
	must.Eq(t, Check{
		Name: "http", Type: CheckHTTP, Port: "http", Interval: 10 * time.Second, Timeout: 2 * time.Second, Protocol: "http", Method: "GET",
		Path: "/health/2", Header: map[string][]string{"Accept": {"a"}}, RestartLimit: 3, RestartGrace: time.Second, IgnoreWarnings: true,
	}, mustResolve(t, tasks[0], testInstance).Services[0].Checks[0], withoutRanges)
}

func TestDynamicBlocksNest(t *testing.T) {
	job := mustLoad(t, inJob(`
dynamic "group" {
  for_each = { a = ["x", "y"], b = ["z"] }
  labels   = [group.key]
  content {
    dynamic "task" {
      for_each = group.value
      iterator = it
      labels   = ["${group.key}${it.key}${it.value}"]
      content { driver = "x" }
    }
  }
}`), Options{})
	var got []string
	for _, g := range job.Groups {
		for _, task := range g.Tasks {
			got = append(got, task.Name)
		}
	}
	must.Eq(t, []string{"a0x", "a1y", "b0z"}, got)
}

func TestGrammarIsClosed(t *testing.T) {
	reached := map[*kind]bool{}
	var visit func(*kind)
	visit = func(k *kind) {
		if reached[k] {
			return
		}
		reached[k] = true
		for name, c := range k.blocks {
			must.NotNil(t, c.kind, must.Sprintf("the block %s has no rule", name))
			visit(c.kind)
		}
	}
	visit(kinds()["job"])
	must.MapLen(t, len(grammar), reached)
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{"0": 0, "90d": 2160 * time.Hour, "1d12h": 36 * time.Hour, "0.5d": 12 * time.Hour, "1m30s": 90 * time.Second} {
		got, err := ParseDuration(text)
		must.NoError(t, err)
		must.Eq(t, want, got)
	}
	for _, text := range []string{"", "5", "d", "-1s", "1h1d", "1d-1h", "1d1d", "106752d", "106751d24h"} {
		_, err := ParseDuration(text)
		must.ErrorContains(t, err, `"`+text+`"`)
	}
}

func TestParseSignal(t *testing.T) {
	for _, name := range []string{"hup", "HUP", "sighup", "SIGHUP"} {
		got, err := ParseSignal(name)
		must.NoError(t, err)
		must.Eq(t, "SIGHUP", got)
	}
	for _, name := range []string{"", "SIG", "1", "reload"} {
		_, err := ParseSignal(name)
		must.ErrorContains(t, err, "is not a signal")
	}
}

func TestPermsOfZeroAreStated(t *testing.T) {
	tpl := mustLoadTask(t, inTask(block("template", `data = "x"`, `destination = "x"`, `perms = "000"`))).Templates[0]
	must.Eq(t, 0, tpl.Perms)
	must.True(t, tpl.PermsStated)
}
