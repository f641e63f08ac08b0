package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

// valueOfText returns a template block that renders text to local/value.
func valueOfText(mode, text string) string {
	return fmt.Sprintf("template {\n  destination = \"local/value\"\n  change_mode = %q\n  data = %q\n}\n", mode, text)
}

// valueOfVariable is a template for the item v of the variable app/config.
const valueOfVariable = `{{ with nomadVar "app/config" }}{{ .v }}{{ end }}`

// noteValues returns the value of each of a witness's notes of one kind.
func (s *site) noteValues(task, what string) []string {
	values := []string{}
	for _, n := range s.journal(task, what) {
		values = append(values, n.value)
	}
	return values
}

func (s *site) tryWithInput(input string, args ...string) (string, int) {
	s.t.Helper()
	cmd := s.command(args...)
	cmd.Stdin = strings.NewReader(input)
	r := s.startCommand(cmd)
	code := r.wait()
	s.forget(r)
	return r.output(), code
}

func TestVariableCommandsWorkAlikeWithAndWithoutAnEngine(t *testing.T) {
	t.Parallel()
	for _, running := range []bool{false, true} {
		t.Run(fmt.Sprint("running=", running), func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			must.Eq(t, "", s.do("var", "list"))
			must.DirNotExists(t, s.path(".reconcile"))
			if running {
				s.write("job.hcl", oneGroup("", witness("t", "")))
				s.start("run", "job.hcl")
				s.awaitState(theTask, api.Running)
			}

			s.write("pem", "one\ntwo\n")
			put := []string{"var", "put", "/app/db/", "plain=a=b,c", "empty=", "file=@pem", "piped=-", `at=\@home`}
			output, _ := s.tryWithInput("canary-é\x1b\n", put...)
			must.Eq(t, "put app/db\n", output)
			before := s.do("var", "get", "app/db", "--json")
			var v api.Variable
			must.NoError(t, json.Unmarshal([]byte(before), &v))
			must.Eq(t, map[string]string{"plain": "a=b,c", "empty": "", "file": "one\ntwo\n", "piped": "canary-é\x1b\n", "at": "@home"}, v.Items)
			must.Eq(t, "one\ntwo\n", s.do("var", "get", "app/db", "file"))
			must.StrContains(t, s.do("var", "get", "app/db"), `piped=canary-é\x1b\n`+"\n")
			must.StrNotContains(t, s.read(".reconcile/store.db"), "canary")

			output, _ = s.tryWithInput("canary-é\x1b\n", put...)
			must.Eq(t, "app/db is unchanged\n", output)
			must.Eq(t, before, s.do("var", "get", "app/db", "--json"))

			output, _ = s.tryWithInput(`{"k": "v"}`, "var", "put", "app/db", "-")
			must.Eq(t, "put app/db\n", output)
			must.Eq(t, "k=v\n", s.do("var", "get", "app/db"))

			s.do("var", "put", "other", "k=v")
			listed := s.do("var", "list", "app/", "--json")
			must.StrContains(t, listed, `"path": "app/db"`)
			must.StrNotContains(t, listed, "other")
			must.StrNotContains(t, listed, "items")

			must.Eq(t, "deleted app/db\n", s.do("var", "delete", "app/db"))
			output, code := s.try("var", "get", "app/db")
			must.Eq(t, 1, code)
			must.StrContains(t, output, "no such variable: app/db")
		})
	}
}

func TestVariableThatIsRefusedChangesNothingAndIsNotQuoted(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.do("var", "put", "p", "k=kept")
	for _, c := range []struct {
		args, input, want string
		code              int
	}{
		{"p", "", "missing argument", 2},
		{"p canary", "", "item 1 is not of the form KEY=VALUE", 2},
		{"p k=canary k=2", "", `"k" is given twice`, 2},
		{"p a=- b=-", "", "only one item", 2},
		{"k=canary a=b", "", "a path is names joined by", 1},
		{"a/../b k=v", "", "a path is names joined by", 1},
		{strings.Repeat("p", 129) + " k=v", "", "longer than 128 bytes", 1},
		{"p =canary", "", "key must be 1 to 256 bytes", 1},
		{"p k=@canary", "", "no such file", 1},
		{"p k=-", "canary\xff", "not UTF-8", 1},
		{"p k=-", strings.Repeat("x", engine.MaxVariableSize), "64 KiB", 1},
		{"p -", `{"k": canary}`, "not a JSON object of strings", 1},
		{"p -", `{"k": null}`, "not a JSON object of strings", 1},
		{"p -", `{}`, "at least one item", 1},
	} {
		output, code := s.tryWithInput(c.input, append([]string{"var", "put"}, strings.Fields(c.args)...)...)
		must.StrContains(t, output, c.want)
		must.StrNotContains(t, output, "canary")
		must.Eq(t, c.code, code, must.Sprint(c.args))
	}
	must.Eq(t, "k=kept\n", s.do("var", "get", "p"))
}

func TestVariablesPutAtOnceWithNoEngineAreAllKept(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	var puts []*run
	for i := range 8 {
		puts = append(puts, s.start("var", "put", fmt.Sprint("p", i), "k=v"))
	}
	for _, put := range puts {
		must.Eq(t, 0, put.wait())
	}
	must.Eq(t, len(puts), strings.Count(s.do("var", "list"), "\n"))
}

func TestVariableReachesItsReadersOnceForEachChange(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	text := valueOfVariable + `{{ range nomadVarList "list/" }} {{ .Path }}{{ end }} {{ nomadVarExists "flag" }}`
	s.write("job.hcl", oneGroup("", witness("t", valueOfText("signal", text))))
	r := s.start("run", "job.hcl")
	r.expect("var app/config (absent)", 1)

	s.do("var", "put", "app/config", "v=1")
	s.awaitNote(theTask, "start", "1 false")
	s.do("var", "put", "app/config", "v=1")
	s.do("var", "put", "app/config", "v=1", "unread=item")
	s.do("var", "put", "list/a", "k=v")
	s.awaitNote(theTask, "HUP", "1 list/a false")
	s.do("var", "put", "flag", "k=v")
	s.awaitNote(theTask, "HUP", "1 list/a true")

	s.do("var", "delete", "app/config")
	s.awaitState(theTask+"/template.local/value", api.Stale)
	must.Eq(t, "1 list/a true", s.read(s.taskPath(theTask, "local/value")))

	s.quiesce(theTask)
	r.kill()
	s.do("var", "put", "app/config", "v=2")
	s.start("run", "job.hcl").expect("signalled g/t", 1)
	s.quiesce(theTask)
	must.Eq(t, []string{"1 list/a false", "1 list/a true", "2 list/a true"}, s.noteValues(theTask, "HUP"))
	must.SliceLen(t, 1, s.journal(theTask, "start"))
}
