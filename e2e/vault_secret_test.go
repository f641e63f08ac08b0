package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// authority has Vault issue certificates for names under "test", at pki/issue/app.
func (v *vaultSite) authority(ttl string) {
	v.vault.Write("sys/mounts/pki", vaultFields{"type": "pki"})
	v.vault.Write("pki/root/generate/internal", vaultFields{"common_name": "root", "key_type": "ec", "ttl": "24h", "not_before_duration": "3h"})
	v.vault.Write("pki/roles/app", vaultFields{"allowed_domains": "test", "allow_subdomains": true, "key_type": "ec", "ttl": ttl})
}

func TestVaultReadsListsAndWritesBothVersionsOfKV(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.vault.Write("sys/mounts/kv", vaultFields{"type": "kv"})
	v.vault.Write("kv/dir/b", vaultFields{"v": "one"})
	v.put("app/a", "old")
	v.put("app/a", "new")
	v.job("vault {\n role = \"app\"\n namespace = \"team\"\n change_mode = \"noop\"\n}", vaultTemplate("local/value", "signal", strings.Join([]string{
		`{{ (secret "kv/dir/b").Data.v }}`, `{{ secrets "kv/dir" }}`,
		`{{ (secret "secret/app/a").Data.data.v }}`, `{{ (secret "/secret/data/app/a").Data.data.v }}`,
		`{{ (secret "secret/app/a?version=1").Data.data.v }}`, `{{ secrets "secret/app/sub/" }}`,
		`{{ secretExists "secret/app/sub/later" }}`, `{{ (secret "secret/app/written" "v=w").Data.version }}`,
		`{{ if env "VAULT_TOKEN" }}token{{ end }}`,
	}, " ")))
	v.run("--secret-refresh", "200ms")
	must.Eq(t, "one [b] new new old [] false 1 token", v.started(1).value)

	v.put("app/sub/later", "x")
	v.vault.Write("kv/dir/b", vaultFields{"v": "two"})
	v.awaitNote(vaultTask, "HUP", "two [b] new new old [later] true 1 token")
	must.Eq(t, 1, v.proxy.count("/v1/secret/data/app/written"))
	must.Eq[any](t, vaultFields{"v": "w"}, v.vault.Read("secret/data/app/written")["data"])
	for _, r := range v.proxy.seen("/") {
		must.Eq(t, "team", r.namespace, must.Sprint(r.path))
	}
}

func TestVaultStaticSecretIsReadAgainOnRotateAndOnRestore(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.put("app/a", "1")
	v.job(vaultBlock, vaultValue("app/a", "signal"))
	r := v.run("--secret-refresh", "1h")
	v.started(1)

	v.put("app/a", "2")
	v.do("rotate", "secret.secret/app/a")
	must.Eq(t, 1, v.awaitNote(vaultTask, "HUP", "2"))

	v.await(vaultTask, "is owed nothing", func(r api.Resource) bool { return len(r.Owed) == 0 })
	r.kill()
	v.put("app/a", "3")
	v.run("--secret-refresh", "1h")
	must.Eq(t, 2, v.awaitNote(vaultTask, "HUP", "3"))
	must.Len(t, 1, v.journal(vaultTask, "start"))

	calls := v.proxy.count("/")
	v.do("plan", "job.hcl")
	must.Eq(t, calls, v.proxy.count("/"))
}

func TestVaultStaticSecretIsReadAgainWithinItsInterval(t *testing.T) {
	t.Parallel()
	const address, path = vaultTask + "/secret.secret/app/a", "/v1/secret/data/app/a"
	v := newVaultSite(t, nil)
	v.put("app/a", "1")
	v.job(vaultBlock, vaultValue("app/a", "signal"))
	nextRead := func() time.Duration {
		return time.Until(v.await(address, "has its next read ahead", func(r api.Resource) bool {
			return r.State == api.Ready && r.NextAt.After(time.Now())
		}).NextAt)
	}
	r := v.run()
	v.started(1)
	must.LessEq(t, 30*time.Second, nextRead())

	r.kill()
	reads := v.proxy.count(path)
	r = v.run("--secret-refresh", "1h")
	v.eventually("it is read on restore", func() bool { return v.proxy.count(path) > reads })
	must.Between(t, 50*time.Minute, nextRead(), time.Hour)

	r.kill()
	v.run("--secret-refresh", "1s")
	must.LessEq(t, time.Second, nextRead())
	v.put("app/a", "2")
	must.Eq(t, 1, v.awaitNote(vaultTask, "HUP", "2"))
}

func TestVaultKeyAndCertificateComeFromOneIssuanceAndRenewInOneAction(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.authority("30s") // which Vault backdates by 30 s
	v.write("job.hcl", oneGroup("", shellTask("t",
		`keep() { cat local/key local/cert > local/next; n=$((n+1)); mv local/next local/pair$n; }; trap keep HUP; keep; while :; do sleep 5 & wait $!; done`,
		vaultBlock+
			vaultTemplate("local/cert", "signal", `{{ with pkiCert "pki/issue/app" "common_name=a.test" "alt_names=b.test" }}{{ .Cert }}{{ end }}`)+
			vaultTemplate("local/key", "signal", `{{ with secret "pki/issue/app" "alt_names=b.test" "common_name=a.test" }}{{ .Data.private_key }}{{ "\n" }}{{ end }}`))))
	r := v.run()

	var ends []time.Time
	for _, name := range []string{"local/pair1", "local/pair2"} {
		v.eventually(name+" is kept", func() bool { return v.read(v.taskPath(vaultTask, name)) != "" })
		pem := []byte(v.read(v.taskPath(vaultTask, name)))
		pair, err := tls.X509KeyPair(pem, pem)
		must.NoError(t, err)
		ends = append(ends, pair.Leaf.NotAfter)
	}
	must.Between(t, 15*time.Second, ends[1].Sub(ends[0]), 30*time.Second)
	r.expect("signalled g/t", 1)
	must.Eq(t, 1, r.count("signalled g/t"))
	must.Eq(t, 2, v.proxy.count("/v1/pki/issue"))
}

func TestVaultEngineTokenIsRenewedAndSharedButNotGivenToTasks(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.put("app/a", "shared")
	token := v.vault.NewToken(vaultFields{"policies": []string{"app"}, "ttl": "24s"})
	v.env = append(v.env, "VAULT_TOKEN="+token)
	v.write("job.hcl", oneGroup("", "count = 3\n"+shellTask("t", "env > local/env;"+witnessScript, vaultValue("app/a", "signal"))))
	v.start("run", "job.hcl", "--secret-refresh", "1h")
	for _, task := range []string{"j/g.0/t", "j/g.1/t", "j/g.2/t"} {
		v.awaitNote(task, "start", "shared")
		must.StrNotContains(t, v.read(v.taskPath(task, "local/env")), "VAULT")
	}
	must.Eq(t, 1, v.proxy.count("/v1/secret/data/app/a"))
	must.Eq(t, api.Ready, v.status()["secret.secret/app/a"].State)
	ends := v.await("vault.token", "has an end", func(r api.Resource) bool { return !r.ExpiresAt.IsZero() }).ExpiresAt
	v.await("vault.token", "is renewed", func(r api.Resource) bool { return r.ExpiresAt.After(ends) })
}

func TestVaultOverTLSIsTrustedOnlyByItsCA(t *testing.T) {
	t.Parallel()
	vault := servers.StartVaultTLS(t)
	vault.Write("secret/data/a", vaultFields{"data": vaultFields{"v": "private"}})
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("t", vaultValue("a", "noop"))))
	s.env = []string{"VAULT_ADDR=" + vault.Address, "VAULT_TOKEN=" + vault.Token}
	r := s.start("run", "job.hcl")
	r.expect("unknown authority; see VAULT_CACERT", 1)
	must.Eq(t, 0, r.interrupt())

	s.env = append(s.env, "VAULT_CACERT="+vault.CACert)
	s.start("run", "job.hcl")
	s.awaitNote(vaultTask, "start", "private")
}

func TestVaultSecretsAppearInNothingThatTheEngineShowsOrStores(t *testing.T) {
	t.Parallel()
	const marked = "marked5ecret"
	v := newVaultSite(t, nil)
	v.database("1h", "1h")
	v.authority("1h")
	v.put("app/a", marked+"1")
	v.job(vaultBlock, vaultUser("restart"),
		vaultTemplate("secrets/env", "restart", `A={{ (secret "secret/app/a").Data.data.v }}`, "env = true"),
		// Once the secret changes, these fail with errors that would quote it.
		vaultTemplate("local/cert", "noop", `{{ $v := (secret "secret/app/a").Data.data.v }}{{ $zone := "test" }}{{ if contains "bad" (split "-" $v) }}{{ $zone = "other" }}{{ end }}`+
			`{{ (pkiCert "pki/issue/app" (printf "common_name=%s.%s" $v $zone)).Cert }}`),
		vaultTemplate("local/number", "noop", `{{ $v := (secret "secret/app/a").Data.data.v }}{{ if contains "bad" (split "-" $v) }}{{ parseInt $v }}{{ end }}`),
		vaultTemplate("local/verified", "noop", `{{ (secret "secret/app/a").Data.data.v }}`,
			"verify {\n command = \"/bin/sh\"\n args = [\"-c\", \"! grep bad \\\"$0\\\"\"]\n}"),
		registryAuthBlock("pull", "registry.test", "vault_secret {\n path = \"secret/app/a\"\n field = \"v\"\n}"))
	r := v.run("--log-level", "trace", "--secret-refresh", "200ms")
	_, password, _ := strings.Cut(v.started(1).value, ":")
	v.put("app/a", marked+"-bad")
	r.expect("not allowed by this role", 1)
	r.expect("rejected the new content", 1)
	r.expect("parseInt", 1)

	shown := map[string]string{"metrics": vaultGet("http://" + v.listen + "/metrics")}
	for _, args := range [][]string{{"status"}, {"status", "--json"}, {"events"}, {"events", "--json"}, {"plan", "job.hcl"}, {"plan", "--json", "job.hcl"}} {
		output, code := v.try(args...)
		must.NotEq(t, 2, code, must.Sprint(args, output))
		shown[strings.Join(args, " ")] = output
	}
	token := v.read(v.taskPath(vaultTask, "secrets/vault_token"))
	for where, text := range shown {
		// A command that only printed an error would hold no secret either.
		must.StrContains(t, text, "local/verified", must.Sprint(where))
	}
	must.StrContains(t, v.read(v.taskPath(vaultTask, "secrets/env")), marked)

	// Killing the engine leaves the data directory as it is while the task runs.
	r.kill()
	shown["the log"] = r.output()
	must.Eq(t, 1, r.count("not allowed by this role"))
	must.NoError(t, filepath.WalkDir(v.path(".reconcile"), func(path string, entry fs.DirEntry, err error) error {
		if path == v.path(".reconcile/alloc") {
			return fs.SkipDir
		}
		if err == nil && entry.Type().IsRegular() {
			var raw []byte
			raw, err = os.ReadFile(path)
			shown[path] = string(raw)
		}
		return err
	}))
	secrets := []string{marked, password, token, base64.StdEncoding.EncodeToString([]byte("robot:" + marked))}
	must.False(t, slices.Contains(secrets, ""))
	for where, text := range shown {
		for _, secret := range secrets {
			must.False(t, strings.Contains(text, secret), must.Sprintf("%s holds %s", where, secret))
		}
	}
}

func TestVaultExpiredCertificateIsRejectedAndTheOldOneStays(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.authority("1h")
	v.job(vaultBlock, vaultTemplate("local/value", "signal", `{{ (secret "pki/issue/app" "common_name=a.test").Data.serial_number }}`))
	r := v.run()
	first := v.started(1)

	v.vault.Write("pki/roles/app", vaultFields{
		"allow_any_name": true, "key_type": "ec", "not_before_duration": "2h", "not_after": time.Now().Add(-time.Hour).UTC().Format(time.RFC3339),
	})
	for address := range v.status() {
		if strings.Contains(address, "/secret.pki/") {
			output, code := v.try("rotate", address)
			must.Eq(t, 0, code)
			must.StrContains(t, output, " later: ")
			must.StrContains(t, output, "had already expired")
		}
	}
	// A busy machine can only make the gaps between the retries longer.
	v.eventually("it is retried four times", func() bool { return v.proxy.count("/v1/pki/issue") >= 6 })
	retries := v.proxy.seen("/v1/pki/issue")[1:6]
	for i, retry := range retries[1:] {
		must.Greater(t, 150*time.Millisecond<<i, retry.at.Sub(retries[i].at))
	}
	must.Eq(t, 1, r.count("had already expired"))
	must.Eq(t, first.value, v.value())
	must.Eq(t, []note{first}, v.journal(vaultTask, ""))
}

func TestVaultWriteIsMadeAgainWhenItsArgumentsComeBack(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.job(vaultBlock, vaultTemplate("local/value", "noop", `{{ $v := (nomadVar "in").v }}{{ with secret "secret/app/out" (printf "v=%s" $v) }}{{ $v }}{{ end }}`))
	v.run()
	for _, value := range []string{"a", "b", "a"} {
		v.do("var", "put", "in", "v="+value)
		v.eventually("the template has "+value, func() bool { return v.value() == value })
		must.Eq[any](t, vaultFields{"v": value}, v.vault.Read("secret/data/app/out")["data"])
		v.eventually("the earlier write is let go of", func() bool {
			return strings.Count(v.do("status", "--json"), `"address": "`+vaultTask+"/secret.") == 1
		})
	}
}
