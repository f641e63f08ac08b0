package jobspec

import (
	"fmt"
	"io/fs"
	"runtime"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func artifactFrom(source string, lines ...string) string {
	return inTask(block("artifact", append([]string{fmt.Sprintf("source = %q", source)}, lines...)...))
}

func TestArtifactSources(t *testing.T) {
	const md5 = "0123456789abcdef0123456789abcdef"
	for _, c := range []struct{ source, more, want string }{
		{"https://a.test/tool", "", "https://a.test/tool { } > local tool"},
		{" https://a.test/x.tar.gz\n", `destination = "/local/x/"`, "https://a.test/x.tar.gz {tar gz} > local/x x"},
		{"https://a.test/x.zip?b=%2f&archive=false&a=1", "", "https://a.test/x.zip?b=%2f&a=1 { } > local x.zip"},
		{"https://a.test/get", "options {\narchive = \"tzst\"\nid = \"a b\"\n}", "https://a.test/get?id=a+b {tar zst} > local get"},
		{"https://a.test/x.gz?checksum=MD5:" + md5, `mode = "file"`, "https://a.test/x.gz { gz} md5 > local/x x"},
		{"https://a.test/x.tgz//x-*/bin/", `destination = "${NOMAD_ALLOC_DIR}/data"`, "https://a.test/x.tgz {tar gz} //x-*/bin > ../alloc/data x"},
		{"https://a.test/x-${attr.cpu.arch}", `destination = "."`, "https://a.test/x-" + runtime.GOARCH + " { } > . x-" + runtime.GOARCH},
		{"https://s3.amazonaws.com/bucket/app", "", "https://s3.amazonaws.com/bucket/app { } > local app"},
		{"git::https://a.test/r.git//conf?ref=v1", "", "https://a.test/r.git { } git v1 //conf > local conf"},
		{"github.com/o/r/docs", "options { depth = 1 }", "https://github.com/o/r.git { } git //docs > local docs"},
		{"git@a.test:o/r.git", "", "git@a.test:o/r.git { } git > local"},
	} {
		t.Run(c.source, func(t *testing.T) {
			a := Blocks[Artifact](mustResolve(t, mustLoadTask(t, artifactFrom(c.source, c.more)), testInstance))[0]
			d := a.Download
			got := fmt.Sprint(d.URL, " ", d.Packing, " ", d.Checksum.Algorithm)
			if d.Git {
				got += " git " + d.Ref
			}
			if a.Subpath != "" {
				got += " //" + a.Subpath
			}
			must.Eq(t, c.want, strings.Join(strings.Fields(got+" > "+a.Destination+" "+a.Filename), " "))
		})
	}
}

func TestBadArtifactsAreNamedWithoutTheirSecrets(t *testing.T) {
	for source, want := range map[string]string{
		"s3::https://u:canary@s3.test/b/k":             "refusal: from S3",
		"s3::https://s3.test/b/${attr.cpu.arch}":       "refusal: from S3",
		"bucket.s3-eu-west-1.amazonaws.com/k":          "refusal: from S3",
		"gcs::https://www.googleapis.com/storage/v1/b": "refusal: from Google Cloud Storage",
		"hg::https://a.test/r":                         "refusal: from Mercurial",
		"/etc/passwd":                                  "refusal: a path on the host",
		"git::file:///srv/repo":                        "refusal: a path on the host",
		"git::/srv/repo":                               "refusal: a path on the host",
		"git::ext::sh -c true":                         `refusal: no "https://"`,
		"git::--upload-pack=true":                      `refusal: no "https://"`,
		"git::https://a.test/r?token=canary":           "refusal: other than ref",
		"git::ssh://-oProxyCommand=true/r":             "error: no host",
		"git::ssh://-oX@a.test/r":                      "error: cannot be sent",
		"git::https://u:canary%0Ahost=b@a.test/r":      "error: cannot be sent",
		"git::https://a.test/r?ref=--orphan":           "error: must be a branch",
		"git::https://a.test/r//../x":                  "error: inside it",
		"git::https://a.test/r?sshkey=canary!":         "error: base64",
		"https://u:canary%zz@a.test/x":                 "error: not a valid URL",
		"https://a.test/x?checksum=sha256:abc":         "error: hexadecimal digits",
		"https://a.test/x?checksum=file:/etc/sums":     "error: http or https URL",
		"https://a.test/x?archive=rar":                 "error: must be false or one of",
		"https://a.test/x?filename=../x":               "error: needs a name",
		"https://a.test/":                              "error: needs a name",
	} {
		t.Run(source, func(t *testing.T) {
			src := strings.Replace(artifactFrom(source), "artifact {", "artifact { # here", 1)
			_, diags := loadText(src, Options{})
			mustReport(t, src, diags, want)
			must.StrNotContains(t, diags[0].Detail, "canary")
		})
	}
	const file = "https://a.test/x"
	runChecks(t, []check{
		{"outside", artifactFrom(file, `destination = "../other" # here`), "error: outside the task's directory"},
		{"logs", artifactFrom(file, `destination = "../alloc/logs" # here`), "error: the tasks' logs"},
		{"dir", artifactFrom(file, `mode = "dir" # here`), "error: needs an archive"},
		{"size", artifactFrom(file, `max_size = "big" # here`), "error: must be a size"},
	})
}

func TestASensitiveVariableIsHiddenInAnArtifactsAddress(t *testing.T) {
	for source, want := range map[string]string{
		"${var.url}":                                  Mask + "/" + Mask,
		"https://a.test/${var.word}/x":                "a.test/" + Mask,
		"https://a.test/x?t=${var.word}":              "a.test/x",
		"https://a.test/${var.word}/${attr.cpu.arch}": "a.test/" + Mask,
	} {
		task := mustLoadTask(t, block(`variable "url"`, `default = "https://b.test/canary/x?t=1"`, "sensitive = true")+
			block(`variable "word"`, `default = "can ary"`, "sensitive = true")+artifactFrom(source))
		must.Eq(t, want, Blocks[Artifact](mustResolve(t, task, testInstance))[0].Download.String())
	}
}

func FuzzArtifactSource(f *testing.F) {
	f.Add("git::https://u:p@a.test/r.git//x?ref=v1&depth=2")
	f.Add("https://a.test/x.tar.gz//a/*?checksum=file:https://a.test/s#f")
	f.Add("git@a.test:o/r")
	f.Fuzz(func(t *testing.T, source string) {
		a := &Artifact{Source: source}
		if a.parseSource() != nil {
			return
		}
		d := a.Download
		scheme, _, _ := strings.Cut(strings.ToLower(d.URL), "://")
		must.True(t, scpForm().MatchString(d.URL) || scheme == "http" || scheme == "https" || scheme == "ssh" || scheme == "git")
		must.False(t, strings.HasPrefix(d.Ref, "-") || strings.Contains(a.Filename, "/") || a.Filename == "..")
		must.True(t, a.Subpath == "" || fs.ValidPath(a.Subpath))
	})
}
