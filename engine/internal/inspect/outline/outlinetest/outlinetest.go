// Package outlinetest makes outlines for tests.
package outlinetest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/jobspec"
)

// Task outlines a job "j" whose one group "g" has a task "t" with some blocks.
func Task(t testing.TB, blocks ...string) *outline.Task {
	t.Helper()
	return Group(t, "task \"t\" {\ndriver = \"d\"\n"+strings.Join(blocks, "\n")+"\n}").Tasks[0]
}

// Group outlines a job "j" with one group "g", whose body starts on line 3. It must load with no error.
func Group(t testing.TB, body string) *outline.Group {
	t.Helper()
	set, diags := jobspec.Load([]string{"-"}, jobspec.Options{Stdin: strings.NewReader("job \"j\" {\ngroup \"g\" {\n" + body + "\n}\n}")})
	must.False(t, diags.HasErrors(), must.Sprint(diags))
	return (&outline.Builder{Container: func(string) bool { return false }}).Build(set.Jobs)[0]
}

// Template returns a template block that needs no action, with any more arguments.
func Template(destination, text string, more ...string) string {
	return fmt.Sprintf("template {\ndestination = %q\ndata = %q\nchange_mode = \"noop\"\n%s\n}", destination, text, strings.Join(more, "\n"))
}
