package file

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

type input = loop.Input[resource.Value]

type nodeFunc func(*loop.Pass) loop.Result

func (f nodeFunc) Reconcile(_ context.Context, p *loop.Pass) loop.Result { return f(p) }

// rig has a job in jobs/, and its task in data/g/t. Each file holds its own path.
type rig struct {
	top  string
	env  *resource.Env
	task *resource.Task
}

func newRig(t *testing.T, files ...string) *rig {
	top := t.TempDir()
	for _, name := range files {
		must.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(top, name)), 0o755))
		must.NoError(t, os.WriteFile(filepath.Join(top, name), []byte(name), 0o600))
	}
	return &rig{top, &resource.Env{Files: taskdir.Disk(), Watch: func(loop.Address, ...string) {}}, &resource.Task{
		Address: "j/g.0/t", Job: &jobspec.Job{Name: "j", Dir: filepath.Join(top, "jobs")}, Spec: &jobspec.Task{},
		Dir:      taskdir.Dir{Path: filepath.Join(top, "data", "g", "t")},
		Instance: jobspec.Instance{TaskDir: "/local", SecretsDir: "/secrets", AllocDir: "/alloc"},
	}}
}

// settle returns what a reader ends up with, and the nodes that are failing then.
func (r *rig) settle(t *testing.T, read func(*loop.Pass) input) (in input, failing []loop.Address) {
	l := loop.New(time.Now, func(_, _ loop.View) {})
	l.Apply([]loop.Spec{{Address: "reader", Node: nodeFunc(func(p *loop.Pass) loop.Result {
		in = read(p)
		return loop.Result{}
	})}})
	l.Drain(t.Context())
	for _, view := range l.Views() {
		if view.Err != nil {
			failing = append(failing, view.Address)
		}
	}
	return in, failing
}

func TestWhereASourceIsFound(t *testing.T) {
	r := newRig(t, "jobs/both", "data/g/t/both", "data/g/t/local/own", "data/g/alloc/shared", "alloc/shared")
	source := func(name string) (input, []loop.Address) {
		return r.settle(t, func(p *loop.Pass) input { return Source(r.env, p, r.task, name, "local/out") })
	}
	for name, want := range map[string]string{
		"both": "jobs/both", "local/own": "data/g/t/local/own", "/local/own": "data/g/t/local/own",
		"../alloc/shared": "data/g/alloc/shared", "/alloc/shared": "data/g/alloc/shared", "none": "", "../alloc/none": "",
	} {
		in, failing := source(name)
		must.SliceEmpty(t, failing, must.Sprint(name))
		must.Eq(t, want, string(in.Value.Answer.Text))
		must.Eq(t, want == "", in.Value.Answer.Absent)
		must.Eq(t, want != "" && name != "both", in.Value.Answer.FromTask)
	}

	r.env.AllowRead = []string{r.top}
	in, _ := source("../alloc/shared")
	must.Eq(t, "alloc/shared", string(in.Value.Answer.Text))
}

func TestOnlyTheJobFileMayNameAFileAnywhere(t *testing.T) {
	r := newRig(t, "elsewhere/canary")
	path := filepath.Join(r.top, "elsewhere", "canary")
	in, _ := r.settle(t, func(p *loop.Pass) input { return Named(r.env, p, r.task, path) })
	must.Eq(t, "elsewhere/canary", string(in.Value.Answer.Text))

	in, _ = r.settle(t, func(p *loop.Pass) input { return Read(r.env, p, r.task, query.Query{Path: path}) })
	must.ErrorIs(t, in.Err, fault.ErrDenied)
	must.ErrorContains(t, in.Err, "canary")

	in, _ = r.settle(t, func(p *loop.Pass) input { return Read(r.env, p, r.task, query.Query{Path: path, Alias: "hidden"}) })
	must.ErrorIs(t, in.Err, fault.ErrDenied)
	must.StrNotContains(t, in.Err.Error()+string(in.Address), "canary")
}

func TestAPathThatATaskChoseIsReadAsItsUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can run tasks as other users")
	}
	r := newRig(t, "data/g/alloc/closed")
	r.task.Spec.User = "60001:60001"
	q := query.Query{Path: "../alloc/closed"}
	var named input
	chosen, _ := r.settle(t, func(p *loop.Pass) input {
		named = Read(r.env, p, r.task, q)
		return ReadAsTask(r.env, p, r.task, q)
	})
	must.Eq(t, "data/g/alloc/closed", string(named.Value.Answer.Text))
	must.Nil(t, chosen.Value)
	must.ErrorIs(t, chosen.Err, fault.ErrDenied)
}
