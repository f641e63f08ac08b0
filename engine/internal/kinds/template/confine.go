package template

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/file"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// askConfined is for a text that a task can write, which may read only what is that task's own.
func (r *reader) askConfined(q query.Query) loop.Input[resource.Value] {
	if allowed := refuses(r.task, q); allowed != "" {
		return loop.Input[resource.Value]{Err: fmt.Errorf("%w: %s: a task can write this template's source, so it may read %s; move the source beside the job file", fault.ErrDenied, q, allowed)}
	}
	in := r.askSource(q)
	if q.Kind == query.File && in.Value != nil && slices.ContainsFunc(in.Value.Files.List, func(f taskdir.File) bool {
		return bytes.Equal(f.Data, in.Value.Answer.Text) && closedTo(r.task.Owner, f)
	}) {
		return loop.Input[resource.Value]{Err: fmt.Errorf("%w: %s: a task can write this template's source, and the task's user may not read that file", fault.ErrDenied, q)}
	}
	if q.Kind == query.VariableList && in.Value != nil {
		// The prefix of one job is also that of another with a longer name.
		value := *in.Value
		value.Answer.Variables = slices.DeleteFunc(slices.Clone(value.Answer.Variables), func(v query.Var) bool { return !ownVariable(r.task, v.Path) })
		in.Value = &value
	}
	return in
}

// refuses returns what the task may read in place of q, or "" if it may read q.
func refuses(t *resource.Task, q query.Query) string {
	unless := func(allowed bool, instead string) string {
		if allowed {
			return ""
		}
		return instead
	}
	switch q.Kind {
	case query.Env, query.Identity, query.Certificate, query.Service, query.Services, query.ConsulServices:
		return ""
	case query.ConsulService:
		return unless(!strings.Contains(q.Path, "/"), "no service with a slash in its name") // which could make another of Consul's URLs
	case query.File:
		return unless(file.IsOwn(t, q.Path), "only files in the task's directories")
	case query.VaultRead, query.VaultWrite, query.VaultList, query.VaultPKI:
		return unless(t.Spec.Vault != nil, "Vault only through a vault block of the task")
	case query.Variable, query.VariableList:
		return unless(ownVariable(t, q.Path), "only variables under "+variablesOf(t))
	default:
		return "no key or node in Consul"
	}
}

// closedTo reports whether the job has kept a file that the engine writes from a user.
func closedTo(user taskdir.Owner, f taskdir.File) bool {
	privileged := user.UID == 0 || user == taskdir.Engine
	return !privileged && !f.Private && f.Owner.UID != user.UID && f.Mode&0o004 == 0 && (f.Owner.GID != user.GID || f.Mode&0o040 == 0)
}

func variablesOf(t *resource.Task) string { return "nomad/jobs/" + t.Job.Name }

func ownVariable(t *resource.Task, path string) bool {
	return strings.HasPrefix(path+"/", variablesOf(t)+"/")
}
