package validate

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/engine/internal/templating/dialect"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

var (
	ruleCannotReadTemplateSource        = jobspec.NewRule("cannot-read-template-source", "Cannot read template source")
	ruleSecretRenderedOutsideSecrets    = jobspec.NewRule("secret-rendered-outside-secrets", "Secret rendered outside secrets/")
	ruleTemplateHasNoChangeMode         = jobspec.NewRule("template-has-no-change-mode", "Template has no change_mode")
	ruleTemplateSourceNotChecked        = jobspec.NewRule("template-source-not-checked", "Template source not checked")
	ruleTemplateWouldOverwriteItsSource = jobspec.NewRule("template-would-overwrite-its-source", "Template would overwrite its source")
	ruleVariableOfAnotherNamespace      = jobspec.NewRule("variable-of-another-namespace", "Variable of another namespace")
)

func (c *checker) template(b *outline.Block) {
	text := b.Text
	c.weight = len(text.Body) / errorBytes
	defer func() { c.weight = 0 }()
	c.source(b)
	for _, e := range text.Errors {
		if c.full() {
			return
		}
		d := jobspec.Diagnostic{Severity: jobspec.SeverityError, Rule: e.Rule, Summary: e.Summary, Detail: e.Detail, Range: text.Locate(e.Line, e.Column)}
		if e.Unsupported {
			d.Severity, d.BlocksRun = jobspec.SeverityWarning, true
		}
		c.add(d)
	}
	c.references(b)
	c.namespaces(b)
	c.unsetNames(b)
	c.constantEnv(b)
	c.exposure(b)
	// A change to an artifact restarts the task in any case.
	changing := slices.IndexFunc(b.Reads, func(r outline.Read) bool { return r.Block == nil || r.Block.InTree == nil })
	if !text.Spec.ChangeStated && !text.Spec.Once && changing >= 0 {
		c.warnf(b.Range, ruleTemplateHasNoChangeMode,
			"It reads %s, so it can change while the task runs. Nomad would then restart the task, but here it is left alone. "+
				"Write change_mode = \"restart\" for Nomad's behaviour, or \"noop\" to keep this one.", describe(b.Reads[changing]))
	}
}

func (c *checker) source(b *outline.Block) {
	switch spec, err := b.Text.Spec, b.Text.Unreadable; {
	case errors.Is(err, fs.ErrNotExist) && spec.Source == spec.Destination:
		c.add(ruleTemplateWouldOverwriteItsSource.Refusef(spec.SourceRange,
			"There is no file %s, and the one in the task's directory is the template's own output. Give it another destination.", b.Task.Beside(spec.Source)))
	case errors.Is(err, fs.ErrNotExist):
		c.warnf(spec.SourceRange, ruleTemplateSourceNotChecked, "There is no file %s. The task will wait until one appears there or in its own directory.", b.Task.Beside(spec.Source))
	case errors.Is(err, fs.ErrPermission):
		c.warnf(spec.SourceRange, ruleTemplateSourceNotChecked, "%s is not readable by this user.", b.Task.Beside(spec.Source))
	case err != nil:
		c.errorf(spec.SourceRange, ruleCannotReadTemplateSource, "%v.", err)
	}
}

// references reports the blocks that a template names and its task lacks.
func (c *checker) references(b *outline.Block) {
	for _, n := range b.Reads {
		if c.full() || n.Block != nil || n.Call == nil || n.Call.Dynamic || !graph.NamesBlock(n.Query) {
			continue
		}
		kind := string(n.Query.Kind)
		var names []string
		for _, other := range b.Task.Blocks {
			if other.Kind == kind {
				names = append(names, other.Name)
			}
		}
		c.errorf(b.Where(n), jobspec.Rule{ID: "unknown-" + kind, Title: "Unknown " + kind}, "The task %q has no %s %q.%s", b.Task.Spec.Name, kind, n.Query.Path, suggest(n.Query.Path, names))
	}
}

// namespaces reports the variables that a template asks for in a namespace that its job may not read.
func (c *checker) namespaces(b *outline.Block) {
	own := b.Task.Group.Job.Namespace
	for _, call := range b.Text.Calls {
		if asked := call.Query.Namespace; !c.full() && asked != "" && asked != own && asked != query.DefaultNamespace {
			c.add(ruleVariableOfAnotherNamespace.Refusef(b.Text.Locate(call.Line, call.Column),
				"The job is in the namespace %q, and reads only the variables of its own and of the default one.", own))
		}
	}
}

// unsetNames warns of the names of Nomad's that a template reads and its task lacks.
func (c *checker) unsetNames(b *outline.Block) {
	if b.Text.Template == nil {
		return
	}
	for _, call := range b.Text.Template.EnvCalls() {
		if c.full() {
			return
		}
		if why := b.Task.Spec.Unset(call.Query.Path); why != "" && !b.Task.Group.Job.Sensitive.In(call.Query.Path) {
			c.warnf(b.Text.Locate(call.Line, call.Column), jobspec.RuleUnknownRuntimeVariable, "%s", why)
		}
	}
}

// constantEnv checks an env template whose output is its text.
func (c *checker) constantEnv(b *outline.Block) {
	text := b.Text
	left := text.Spec.LeftDelimiter
	if left == "" {
		left = "{{"
	}
	if !text.Spec.Env || text.Template == nil || strings.Contains(text.Body, left) || c.broken[b.Range.Filename] {
		return
	}
	_, err := text.Template.Render(dialect.Input{AsEnv: true})
	if e, ok := errors.AsType[dialect.Error](err); ok {
		c.errorf(text.Locate(e.Line, e.Column), e.Rule, "%s", e.Detail)
	}
}

// exposure warns of a secret that lands where other users can read it.
func (c *checker) exposure(b *outline.Block) {
	const byOthers = 0o004
	if b.Name == "" || strings.HasPrefix(b.Name, "secrets/") || b.Text.Spec.Perms&byOthers == 0 {
		return
	}
	for _, n := range b.Reads {
		if secret(b, n) {
			c.warnf(b.Range, ruleSecretRenderedOutsideSecrets,
				"The template reads %s and writes %s, with perms that let other users read it. Leave perms out, or write secrets/%s instead.", describe(n), b.Name, path.Base(b.Name))
			return
		}
	}
}

func secret(b *outline.Block, n outline.Read) bool {
	switch {
	case n.Path() != "":
		public := n.Block != nil && slices.Contains(n.Block.Public, b.Task.Relative(n.Path()))
		return n.Call != nil && !public && strings.HasPrefix(b.Task.Relative(n.Path()), "secrets/")
	case n.Call == nil:
		return n.Block != nil // a token in the environment
	case n.Query.Kind == query.Certificate, n.Query.Kind == query.VaultPKI:
		return strings.Contains(b.Text.Body, ".Key") || strings.Contains(b.Text.Body, ".private_key")
	}
	return n.Query.Kind != query.File && dialect.GivesSecret(n.Call.Function)
}

// describe names what a block reads.
func describe(n outline.Read) string {
	switch {
	case n.By == "source":
		return "its source, " + n.Path()
	case n.Path() != "":
		return "the file " + n.Path()
	case n.Call != nil && (n.Call.Dynamic || n.Call.Query.Path == ""):
		return "from " + n.Call.Function
	case n.Call != nil:
		return fmt.Sprintf("%s %q", n.Call.Function, n.Call.Query.Path)
	case n.Block != nil:
		return "the token of " + n.Block.Label()
	}
	return n.Query.String()
}
