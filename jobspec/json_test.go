package jobspec

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

const jobInHCL = `
variable "sizes" {
  type    = list(number)
  default = [1, 2]
  validation {
    condition     = length(var.sizes) > 0
    error_message = "none"
  }
}
locals { first = var.sizes[0] }
job "shop" {
  group "web" {
    count = local.first + 1
    network {
      port "http" {}
      port "admin-ui" { to = 80 }
    }
    task "app" {
      driver = "raw_exec"
      env    = { "a.b" = 1, SHELL_SEES = "é\n\"😀\" ${HOME} $${x} ${meta["k"]}", "K_${NOMAD_ALLOC_INDEX}" = join(",", [for s in var.sizes[*] : "${s}"]) }
      meta { a = "b" }
      config {
        command = "x"
        args    = ["-p", NOMAD_PORT_http]
        mount { target = "/a" }
      }
      identity { env = false }
      identity "named" { aud = ["a"] }
      dynamic "template" {
        for_each = var.sizes
        iterator = size
        content {
          destination = "local/${size.value}"
          data        = "%{if size.value > 1}big%{endif}"
          change_mode { mode = "restart" }
        }
      }
      service {
        port = "http"
        check { type = "tcp" }
        check {
          type = "http"
          header { A = ["b"] }
        }
      }
    }
  }
}
`

const jobInJSON = `{
  "//": "a comment",
  "variable": {"sizes": {"type": "list(number)", "default": [1, 2],
    "validation": {"condition": "${length(var.sizes) > 0}", "error_message": "none"}}},
  "locals": [{"first": "${var.sizes[0]}"}],
  "job": {"shop": [{
    "group": [{"web": {
      "count": "${local.first + 1}",
      "network": {"port": {"http": {}, "admin-ui": {"to": 80}}},
      "task": {"app": {
        "driver": "raw_exec",
        "env": {"a.b": 1, "SHELL_SEES": "\u00e9\n\"\ud83d\ude00\" ${HOME} $${x} ${meta[\"k\"]}", "K_${NOMAD_ALLOC_INDEX}": "${join(\",\", [for s in var.sizes[*] : \"${s}\"])}"},
        "meta": [{"//": "a comment", "a": "b"}],
        "config": {"command": "x", "args": ["-p", "${NOMAD_PORT_http}"], "mount": {"target": "\/a"}},
        "logs": null,
        "identity": {"env": false},
        "identity": {"named": {"aud": ["a"]}},
        "dynamic": {"template": [{"for_each": "${var.sizes}", "iterator": "size", "content": {
          "destination": "local/${size.value}", "data": "%{if size.value > 1}big%{endif}", "change_mode": {"mode": "restart"}}}]},
        "service": {"port": "http", "check": [{"type": "tcp"}, {"type": "http", "header": {"A": ["b"]}}]}
      }}
    }}]
  }]}
}`

func TestJSONSyntaxGivesTheSameJobAsTheNativeOne(t *testing.T) {
	native := mustLoad(t, jobInHCL, Options{})
	want := mustResolve(t, native.Groups[0].Tasks[0], testInstance)
	wantConfig, _ := want.Config(Schema{})
	must.Eq(t, "é\n\"😀\" ${HOME} ${x} ${meta[\"k\"]}", want.Env["SHELL_SEES"])
	formatted, diags := Format([]byte(jobInJSON), "a.json")
	must.SliceEmpty(t, diags)
	for _, src := range []string{jobInJSON, string(formatted), "\ufeff" + strings.ReplaceAll(jobInJSON, "\n", "\r\n")} {
		loaded := mustLoad(t, src, Options{})
		restored, err := Restore(loaded.Source.Encode())
		must.NoError(t, err)
		for _, job := range []*Job{loaded, restored[0]} {
			must.Eq(t, native.Groups, job.Groups, withoutRanges)
			got := mustResolve(t, job.Groups[0].Tasks[0], testInstance)
			must.Eq(t, want, got, withoutRanges)
			config, _ := got.Config(Schema{})
			must.Eq(t, string(wantConfig), string(config))
		}
	}
	again, _ := Format(formatted, "a.json")
	must.Eq(t, formatted, again)
	must.StrHasPrefix(t, "{\n  \"//\": \"a comment\",\n  \"variable\": {\n    \"sizes\"", string(formatted))
}

func inJSONTask(members string) string {
	return `{"job": {"j": {"task": {"t": {"driver": "x",` + "\n" + members + "\n}}}}}"
}

func TestDiagnosticsPointIntoJSON(t *testing.T) {
	// Each points at the character after the mark.
	for members, want := range map[string]string{
		`^"kill_timout": "1s"`:                         `Did you mean "kill_timeout"?`,
		`^"network": {}`:                               "It belongs in a group block",
		`"logs": ^3`:                                   `logs is a block: write "logs": {...}`,
		`"certificate": ^{"ttl": "1h"}`:                "This certificate block needs a name",
		`"template": [^{"data": "x"}]`:                 `needs "destination"`,
		`"user": "a", ^"user": "b"`:                    "is already set at",
		`"kill_signal": ^"SIGHUPP"`:                    "is not a signal",
		`"user": "\n\u00e9é\"${^var.nope}"`:            "var.nope is not declared",
		`"user": "\t${A^:-b}"`:                         `"$${"`,
		`"user": ^hunter2`:                             "Text goes in double quotes",
		`"user": "a" ^"leader": true`:                  "A comma or a closing bracket is missing",
		`"logs": {"disabled": true,^}`:                 "no comma after the last item",
		`^// a comment`:                                "JSON has no comments",
		`"user": "a\^d"`:                               "a backslash as",
		`"user": ^1e999999`:                            "A number may have at most",
		`"user": "${^1e999999}"`:                       "A number may have at most",
		`"//": ^"reconcile:ignore no-such-rule-there"`: "No note or warning has the rule",
	} {
		before, after, _ := strings.Cut(members, "^")
		_, diags := loadText(inJSONTask(before+after), Options{})
		must.Len(t, 1, diags, must.Sprint(members))
		must.StrContains(t, diags[0].Detail, want)
		must.StrNotContains(t, diags[0].Detail, "hunter2")
		must.Eq(t, []int{2, len([]rune(before)) + 1}, []int{diags[0].Range.Start.Line, diags[0].Range.Start.Column}, must.Sprint(members))
	}
	for _, deep := range []string{strings.Repeat("[", 300) + strings.Repeat("]", 300), `"${` + strings.Repeat("(", 9000) + `"`} {
		_, diags := loadText(inJSONTask(`"user": `+deep), Options{})
		must.StrContains(t, diags.Error(), "at most 256 deep")
	}
}

func TestTemplateErrorIsLocatedInJSON(t *testing.T) {
	for _, start := range []string{`a`, `${1}`} {
		src := inJSONTask(`"template": {"destination": "x", "data": "` + start + `\"b\n{{ oops }}"}`)
		must.Eq(t, strings.Index(src, "oops"), mustLoadTask(t, src).Templates[0].Locate(2, 4).Start.Byte)
	}
}

func TestIgnoreCommentInJSONCoversItsObject(t *testing.T) {
	_, diags := loadText(inJSONTask(`"vault": {"//": "reconcile:ignore vault-block-has-no-change-mode"}`), Options{})
	must.SliceEmpty(t, diags)
}

func TestSensitiveDefaultInJSONIsNotShown(t *testing.T) {
	const start = `{"variable": {"p": {"default": "hunter2", "sensitive": true}}, "job": `
	for _, src := range []string{start + `{"j": {"typo": 1}}}`, start + `oops}`, start + `3}`} {
		set, diags := loadText(src, Options{})
		must.True(t, diags.HasErrors())
		must.StrNotContains(t, string(set.Files[stdinName].Bytes)+string(Excerptable([]byte(src))), "hunter2")
	}
}

func TestFolderGivesOnlyTheJSONFilesThatAreJobs(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"job.json": jobInJSON, "half-saved.json": jobInJSON[:len(jobInJSON)/2], "empty.nomad.json": "",
		"api.nomad.json": `{"Job": {"ID": "a"}}`, "vars.json": `{"job": "a"}`, "list.json": `[]`, "nested.json": `{"ci": {"job": {"task": {}}}}`,
	} {
		writeFile(t, dir, name, text)
	}
	must.Eq(t, []string{filepath.Join(dir, "empty.nomad.json"), filepath.Join(dir, "half-saved.json"), filepath.Join(dir, "job.json")}, FilesIn(dir))
	set, diags := Load([]string{filepath.Join(dir, "vars.json")}, Options{OnlyJobs: true})
	must.False(t, diags.HasErrors())
	must.SliceEmpty(t, set.Checked)
}

func FuzzJSONJob(f *testing.F) {
	f.Add(jobInJSON)
	f.Add(inJSONTask(`"user": "\ud83d${a.*.b[0]}\ud83d\u0041%{for x in [1]}${x}%{endfor}", "dynamic": [{"x": [[{}]]}]`))
	f.Fuzz(func(t *testing.T, src string) {
		set, diags := loadText(src, Options{})
		for _, d := range diags {
			if file := set.Files[d.Range.Filename]; file != nil {
				must.True(t, d.Range.Start.Byte <= len(file.Bytes) && d.Range.End.Byte <= len(file.Bytes), must.Sprint(d))
			}
		}
		if formatted, _ := Format([]byte(src), "a"); formatted != nil && isJSON(formatted) {
			must.True(t, json.Valid(formatted))
		}
	})
}
