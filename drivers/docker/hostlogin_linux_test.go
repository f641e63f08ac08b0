package docker

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/shoenig/test/must"
)

func TestTheHostsLoginIsFoundAsDockerFindsIt(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	for name, script := range map[string]string{
		"echo":   `printf '{"Username": "%s", "Secret": "%s"}' "$1" "$(cat)"`,
		"token":  `echo '{"Username": "<token>", "Secret": "t"}'`,
		"empty":  `echo credentials not found in native keychain; exit 1`,
		"broken": `echo canary; exit 3`,
		"chatty": `echo canary`,
	} {
		must.NoError(t, os.WriteFile(filepath.Join(dir, "docker-credential-"+name), []byte("#!/bin/sh\n"+script), 0o700))
	}
	const stored = `"auths": {"r.test": {"auth": "dTpw"}}`
	for _, c := range []struct{ file, domain, want, problem string }{
		{file: "", domain: "r.test", want: "::"},
		{file: "\uFEFF{" + stored + "}\r\n", domain: "r.test", want: "u:p:"},
		{file: "{" + stored + "}", domain: "other.test", want: "::"},
		{file: `{"auths": {"r.test/a": {"auth": "YTpw"}, "r.test/b": {"auth": "Yjpw"}}}`, domain: "r.test/b/app", want: "b:p:"},
		{file: `{"credsStore": "echo"}`, domain: "r.test/$(a)/b", want: "get:r.test:"},
		{file: `{"credsStore": "echo"}`, domain: "docker.io", want: "get:https://index.docker.io/v1/:"},
		{file: `{"credsStore": "echo", "credHelpers": {"r.test": "token"}}`, domain: "r.test", want: "::t"},
		{file: `{"credsStore": "empty", ` + stored + "}", domain: "r.test", want: "u:p:"},
		{file: `{"credsStore": "broken"}`, domain: "r.test", problem: "docker-credential-broken get: exit status 3"},
		{file: `{"credsStore": "chatty"}`, domain: "r.test", problem: "did not answer as a credential helper does"},
		{file: `{"credsStore": "absent"}`, domain: "r.test", problem: "not found"},
		{file: `{canary`, domain: "r.test", problem: "not a Docker config.json"},
	} {
		path := filepath.Join(dir, "config.json")
		must.NoError(t, os.WriteFile(path, []byte(c.file), 0o600))
		encoded, err := hostLogin(t.Context(), []string{filepath.Join(dir, "absent"), path}, c.domain)
		if c.problem != "" {
			must.ErrorContains(t, err, c.problem)
			must.StrNotContains(t, err.Error(), "canary")
			continue
		}
		must.NoError(t, err)
		got, err := authconfig.Decode(encoded)
		must.NoError(t, err)
		must.Eq(t, c.want, got.Username+":"+got.Password+":"+got.IdentityToken, must.Sprint(c.file))
	}
}

func TestAnUnreadableLoginFileHidesNoLaterOne(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "auth.json")
	must.NoError(t, os.WriteFile(path, []byte(`{"auths": {"r.test": {"auth": "dTpw"}}}`), 0o600))
	login, err := hostLogin(t.Context(), []string{dir, path}, "r.test/app")
	must.NoError(t, err)
	must.NotEq(t, "", login)
	_, err = hostLogin(t.Context(), []string{dir, path}, "other.test/app")
	must.ErrorContains(t, err, dir+": is a directory")
}

func FuzzParseAuthFile(f *testing.F) {
	f.Add([]byte(`{"auths": {"r.test": {"auth": "dTpw"}}, "credHelpers": {"a": "b"}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		file, err := parseAuthFile(text)
		if err != nil {
			must.EqError(t, err, "it is not a Docker config.json")
		}
		for _, entry := range file.Auths {
			must.Eq(t, "", entry.Auth)
		}
	})
}
