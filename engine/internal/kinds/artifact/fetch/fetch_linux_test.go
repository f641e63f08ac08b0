package fetch

import (
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/kinds/artifact/unpack"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/jobspec"
)

func serve(t *testing.T, h http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

func withPassword(url string) string { return strings.Replace(url, "://", "://me:canary@", 1) }

func attempt(t *testing.T, d jobspec.Download) *Attempt {
	d.MaxSize = 1 << 20
	return &Attempt{Download: d, Dir: filepath.Join(t.TempDir(), "copy"), Patience: time.Minute}
}

// files returns the text of each file that an attempt has fetched.
func files(t *testing.T, a *Attempt) map[string]string {
	t.Helper()
	entries, err := unpack.Select(a.Dir, &jobspec.Artifact{Download: a.Download, Destination: ".", Filename: "file"})
	must.NoError(t, err)
	all := map[string]string{}
	for _, e := range entries {
		if e.From != "" {
			text, err := os.ReadFile(e.From)
			must.NoError(t, err)
			all[e.Path] = string(text)
		}
	}
	return all
}

func mustFail(t *testing.T, a *Attempt, reason event.Reason, want string) {
	t.Helper()
	_, err := a.Run(t.Context())
	must.ErrorContains(t, err, want)
	must.StrNotContains(t, err.Error(), "canary")
	must.Eq(t, reason, event.ReasonOf(err))
	must.DirNotExists(t, a.Dir)
}

func sumOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func TestAFailedDownloadSaysWhyShowsNoSecretAndLeavesNothing(t *testing.T) {
	send := func(w http.ResponseWriter, text string) {
		fmt.Fprint(w, text)
		w.(http.Flusher).Flush()
	}
	for name, c := range map[string]struct {
		server http.HandlerFunc
		reason event.Reason
		want   string
	}{
		"absent": {http.NotFound, event.OtherError, "answered 404 Not Found"},
		"denied": {func(w http.ResponseWriter, r *http.Request) { http.Error(w, r.URL.String(), http.StatusForbidden) }, event.Denied, "403"},
		"other content": {func(w http.ResponseWriter, _ *http.Request) { send(w, "evil") }, event.ChecksumMismatch,
			"is sha256:" + sumOf("evil") + ", and should be sha256:" + sumOf("good")},
		"stall before the headers": {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, event.Unreachable, "stalled"},
		"stall in the body": {func(w http.ResponseWriter, r *http.Request) {
			send(w, strings.Repeat("x", 5000))
			<-r.Context().Done()
		}, event.Unreachable, "stalled"},
		"stall by dripping": {func(w http.ResponseWriter, r *http.Request) {
			for ticks := time.Tick(20 * time.Millisecond); r.Context().Err() == nil; <-ticks {
				send(w, "x")
			}
		}, event.Unreachable, "stalled"},
		"cut short": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "10")
			send(w, "good")
		}, event.Unreachable, "connection was closed"},
		"endless": {func(w http.ResponseWriter, r *http.Request) {
			for r.Context().Err() == nil {
				send(w, strings.Repeat("x", 1<<16))
			}
		}, event.TooLarge, "max_size of 1MiB"},
		"redirect loop": {func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, r.URL.String(), http.StatusFound) }, event.OtherError, "more than 10 times"},
		"bad redirect": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/%zz?token=canary")
			w.WriteHeader(http.StatusFound)
		}, event.Unreachable, "Location"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := attempt(t, jobspec.Download{URL: withPassword(serve(t, c.server)) + "/f?token=canary", Checksum: jobspec.Checksum{Algorithm: "sha256", Hex: sumOf("good")}})
			if strings.HasPrefix(name, "stall") {
				a.Patience = 300 * time.Millisecond
			}
			mustFail(t, a, c.reason, c.want)
		})
	}
}

func TestSecretsGoToTheSourcesServerAlone(t *testing.T) {
	other := serve(t, func(w http.ResponseWriter, r *http.Request) { _ = r.Header.Write(w) })
	home := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "canary" || r.Header.Get("X-Token") != "canary" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if r.URL.Path == "/first" {
			http.Redirect(w, r, "http://"+r.Host+"/second?token=canary", http.StatusFound)
		} else {
			http.Redirect(w, r, other, http.StatusFound)
		}
	})
	a := attempt(t, jobspec.Download{URL: withPassword(home) + "/first", Headers: map[string]string{"x-token": "canary", "User-Agent": "mine"}})
	_, err := a.Run(t.Context())
	must.NoError(t, err)
	must.Eq(t, "Connection: close\r\nUser-Agent: mine\r\n", files(t, a)["file"])
}

func TestAContentEncodingIsUndoneUnlessItIsTheFilesOwn(t *testing.T) {
	var packed strings.Builder
	zipper := gzip.NewWriter(&packed)
	fmt.Fprint(zipper, "text")
	must.NoError(t, zipper.Close())
	url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		fmt.Fprint(w, packed.String())
	})
	for name, want := range map[string]string{"/app.js": "text", "/app.tgz": packed.String()} {
		a := attempt(t, jobspec.Download{URL: url + name, Checksum: jobspec.Checksum{Algorithm: "sha256", Hex: sumOf(want)}})
		_, err := a.Run(t.Context())
		must.NoError(t, err)
		must.Eq(t, want, files(t, a)["file"])
	}
}

func TestACertificateIsCheckedUnlessTheJobSaysNotTo(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	mustFail(t, attempt(t, jobspec.Download{URL: server.URL}), event.Unreachable, "unknown authority")
	_, err := attempt(t, jobspec.Download{URL: server.URL, Insecure: true}).Run(t.Context())
	must.NoError(t, err)
}

func TestAChecksumIsFoundInAListAsPeopleSaveIt(t *testing.T) {
	good, bad := sumOf("good"), sumOf("bad")
	for _, list := range []string{
		good, "\ufeff" + strings.ToUpper(good) + " *my app\r\n", bad + "  other\n" + good + "  ./my app\n", bad + "  arm/my app\n" + good + "\tamd/my app\n",
		"SHA256 (my app) = " + good, "# sums\nSHA2-256(my app)= " + good, good + "  dist/my app",
	} {
		url := serve(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, map[string]string{"/sums": list, "/amd/my app": "good"}[r.URL.Path])
		})
		_, err := attempt(t, jobspec.Download{URL: url + "/amd/my%20app", ChecksumURL: url + "/sums"}).Run(t.Context())
		must.NoError(t, err, must.Sprint(list))
		mustFail(t, attempt(t, jobspec.Download{URL: url + "/arm/x/my%20app", ChecksumURL: url + "/sums"}), event.ChecksumMismatch, "should be")
	}
	_, err := findChecksum([]byte(good+"  other"), "/app")
	must.ErrorContains(t, err, `no line for "app"`)
}

func FuzzChecksumList(f *testing.F) {
	f.Add([]byte("SHA256 (a) = "+sumOf("")+"\n"+sumOf("a")+" *b"), "/x/b")
	f.Fuzz(func(t *testing.T, list []byte, file string) {
		if sum, err := findChecksum(list, file); err == nil {
			must.Eq(t, 2*newHash(sum.Algorithm).Size(), len(sum.Hex))
		}
	})
}

func TestGit(t *testing.T) {
	program, err := exec.LookPath("git")
	if testing.Short() || (err != nil && os.Getenv("CI") != "true") {
		t.Skip("needs git; run make tools")
	}
	root := t.TempDir()
	t.Setenv("HOME", root)
	sh := func(script string) string {
		cmd := exec.Command("sh", "-ec", script)
		cmd.Dir, cmd.Env = root, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + root}
		out, err := cmd.CombinedOutput()
		must.NoError(t, err, must.Sprint(string(out)))
		return strings.TrimSpace(string(out))
	}
	first := sh(`git config --global user.name t; git config --global user.email t@example.com; git config --global protocol.file.allow always
git init -qb main sub; cd sub; echo s >s; git add .; git commit -qm s
git init -qb main ../r; cd ../r; echo 1 >f; git add .; git commit -qm 1; git tag -am v1 v1
git checkout -qb host; git submodule -q add "file://$HOME/sub" sub; git commit -qm host
git checkout -qb modules; git config -f .gitmodules submodule.sub.url ../sub; git commit -qam modules
git checkout -q main 2>/dev/null; echo 2 >f; git commit -qam 2; git rev-parse v1^{}`)
	backend := &cgi.Handler{Path: program, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"}}
	plain := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); strings.HasPrefix(r.URL.Path, "/stall") {
			<-r.Context().Done()
		} else if password == "canary" {
			backend.ServeHTTP(w, r)
		} else {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	url := withPassword(plain) + "/r"

	for _, c := range []struct {
		ref        string
		depth      int
		file, want string
	}{{"", 1, "f", "2\n"}, {"v1", 1, "f", "1\n"}, {first[:8], 1, "f", "1\n"}, {"modules", 0, "sub/s", "s\n"}} {
		a := attempt(t, jobspec.Download{Git: true, URL: url, Ref: c.ref, Depth: c.depth})
		result, err := a.Run(t.Context())
		must.NoError(t, err)
		all := files(t, a)
		must.Eq(t, c.want, all[c.file])
		must.StrContains(t, all[".git/config"], plain+"/r")
		must.StrNotContains(t, fmt.Sprint(all), "canary")

		again := attempt(t, a.Download)
		again.Have = result.Validator
		_, err = again.Run(t.Context())
		must.ErrorIs(t, err, ErrUnchanged)
	}
	moved := attempt(t, jobspec.Download{Git: true, URL: url, Ref: "main"})
	moved.Have.Commit = first
	_, err = moved.Run(t.Context())
	must.NoError(t, err)
	must.Eq(t, "2\n", files(t, moved)["f"])

	mustFail(t, attempt(t, jobspec.Download{Git: true, URL: url, Ref: "host"}), event.OtherError, "transport 'file' not allowed")
	mustFail(t, attempt(t, jobspec.Download{Git: true, URL: url, Ref: "v9"}), event.OtherError, "v9")
	mustFail(t, attempt(t, jobspec.Download{Git: true, URL: strings.Replace(url, "canary", "canary2", 1)}), event.Denied, "Authentication failed")
	stalled := attempt(t, jobspec.Download{Git: true, URL: plain + "/stall"})
	stalled.Patience = 300 * time.Millisecond
	mustFail(t, stalled, event.Unreachable, "stalled")

	// A few objects that name a million files in a submodule, a file that packs well, and a branch that poses as a commit.
	sh(`git init -qb main many; cd many; kind="100644 blob"; id=$(git hash-object -w /dev/null)
for level in 1 2 3 4 5 6; do id=$(for name in 0 1 2 3 4 5 6 7 8 9; do printf '%s %s\t%s\n' "$kind" $id $name; done | git mktree); kind="040000 tree"; done
many=$(git commit-tree -m many $id); git update-ref HEAD $many
git init -qb main ../outer; cd ../outer; printf '[submodule "a=b"]\npath = m\nurl = ../many\n' >.gitmodules; git add .
git update-index --add --cacheinfo 160000,$many,m; git commit -qm outer
git init -qb main ../large; cd ../large; head -c 2000000 /dev/zero >f; git add .; git commit -qm large
git clone -q ../r ../poser; cd ../poser; git branch -m ` + first)
	mustFail(t, attempt(t, jobspec.Download{Git: true, URL: withPassword(plain) + "/outer"}), event.TooLarge, `the submodule "m": it has more than 200000 files`)
	mustFail(t, attempt(t, jobspec.Download{Git: true, URL: withPassword(plain) + "/large"}), event.TooLarge, "max_size")
	posed := attempt(t, jobspec.Download{Git: true, URL: withPassword(plain) + "/poser", Ref: first})
	_, err = posed.Run(t.Context())
	must.NoError(t, err)
	must.Eq(t, "1\n", files(t, posed)["f"])

	// A stand-in for ssh that serves the repository only to the job's key, which must have no name on any disk.
	sh(`mkdir bin; cat >bin/ssh <<'END'
#!/bin/sh
while [ $# -gt 1 ]; do [ "$1" != -i ] || key=$2; shift; done
exec 3<&-
[ "$(stat -Lc %a%h "$key")$(cat "$key")" = 6000canary ] || { echo "git@host: Permission denied (publickey)." >&2; exit 255; }
cd; exec sh -c "git ${1#git-}"
END
chmod +x bin/ssh`)
	t.Setenv("PATH", root+"/bin:"+os.Getenv("PATH"))
	overSSH := attempt(t, jobspec.Download{Git: true, URL: "git@localhost:r", SSHKey: []byte("canary\r\n")})
	_, err = overSSH.Run(t.Context())
	must.NoError(t, err)
	must.Eq(t, "2\n", files(t, overSSH)["f"])
	must.DirNotExists(t, filepath.Join(overSSH.Dir, "scratch"))
	mustFail(t, attempt(t, jobspec.Download{Git: true, URL: "git@localhost:r", SSHKey: []byte("canary2")}), event.Denied, "publickey")
}

// The limits of a checkout are held against a listing, so a part of one will not do.
func TestGitsOutputIsReadToItsEndLongAfterItsExit(t *testing.T) {
	t.Parallel()
	g, err := newGit(attempt(t, jobspec.Download{}), t.TempDir())
	must.NoError(t, err)
	var count int
	// The output fits in a pipe, but not in one read.
	err = g.scan(t.Context(), g.scratch, func(string) error {
		if count++; count == 1 {
			time.Sleep(2 * stderrDelay)
		}
		return nil
	}, "-c", `alias.list=!seq 10000 | tr '\n' '\0'`, "list")
	must.NoError(t, err)
	must.Eq(t, 10000, count)
}
