package outline_test

import (
	"io/fs"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/engine/internal/inspect/outline/outlinetest"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// reads names the block that meets each read, or else what is read.
func reads(b *outline.Block) (all []string) {
	for _, r := range b.Reads {
		switch {
		case r.Block != nil:
			all = append(all, r.Block.Task.Spec.Name+"/"+r.Block.Label())
		case r.Shared != "":
			all = append(all, string(r.Shared))
		default:
			all = append(all, r.Query.String())
		}
	}
	return all
}

func TestReadsLeadToTheBlocksThatMeetThem(t *testing.T) {
	task := outlinetest.Task(t, `certificate "c" { names_file = "local/names" }`, `vault {}`,
		outlinetest.Template("local/names", "a.test"),
		outlinetest.Template("local/out", `{{ file "${NOMAD_SECRETS_DIR}/c/tls.key" }}{{ certificate "c" }}{{ file "other" }}{{ key "k" }}{{ env "VAULT_TOKEN" }}`))
	must.Eq(t, []string{"signer.default", "t/template.local/names"}, reads(task.Find("certificate", "c")))
	must.Eq(t, []string{"t/identity.vault_default"}, reads(task.Find("vault", "")))
	must.Eq(t, []string{"t/certificate.c", "t/certificate.c", "file other", "consul.key k", "t/vault"}, reads(task.Find("template", "local/out")))
	must.EqOp(t, task.Find("vault", ""), task.Login(query.VaultRead))
	must.Nil(t, task.Login(query.ConsulKey))
}

func TestTasksShareOnlyTheAllocFolder(t *testing.T) {
	g := outlinetest.Group(t, "task \"a\" {\ndriver = \"d\"\n"+outlinetest.Template("../alloc/x", "x")+"\n"+outlinetest.Template("local/y", "y")+"\n}\n"+
		"task \"b\" {\ndriver = \"d\"\n"+outlinetest.Template("out", `{{ file "../alloc/x" }}{{ file "local/y" }}`)+"\n}")
	must.Eq(t, []string{"a/template.../alloc/x", "file local/y"}, reads(g.Tasks[1].Blocks[0]))
}

func TestSourceIsAnotherBlocksFileButNeverItsOwn(t *testing.T) {
	task := outlinetest.Task(t, "template {\nsource = \"a\"\ndestination = \"a\"\n}", "template {\nsource = \"a\"\ndestination = \"b\"\n}")
	must.Eq(t, []string{"file a"}, reads(task.Blocks[0]))
	must.ErrorIs(t, task.Blocks[0].Text.Unreadable, fs.ErrNotExist)
	must.Eq(t, []string{"t/template.a"}, reads(task.Blocks[1]))
	must.True(t, task.Blocks[1].Text.Generated)
}

func TestReadIsPlacedAtItsFunction(t *testing.T) {
	b := outlinetest.Task(t, outlinetest.Template("a", `é {{ key "k" }}`)).Blocks[0]
	at := b.Where(b.Reads[0])
	must.Eq(t, [3]int{7, 14, 17}, [3]int{at.Start.Line, at.Start.Column, at.End.Column})
}
