package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/jobspec"
)

// job is what the oracle knows of a job file. The engine gets it as HCL.
type job struct {
	signerTTL time.Duration // of both signers, "a" and "b"
	groups    []group

	once   sync.Once
	loaded graph.Jobs
	err    error
	tasks  []instance
}

// group is one task of a group. Those of one group are next to each other, and agree
// on its name, count and job.
type group struct {
	name     string
	count    int
	revision int    // in its environment
	after    string // a task that it depends on, as GROUP.TASK
	apart    bool   // it is in the job "k", and not in "j"
	inputs   []input

	task  string // "t" if empty
	part  part
	delay time.Duration // its shutdown_delay; with one, it has a service too

	rerun, autoRevert bool
}

// part is what a task is in the life of its group. The zero value is a main task.
type part string

const (
	leader   part = "leader" // a main task, which gives up when it fails
	sidecar  part = "sidecar"
	prestart part = "prestart"
	poststop part = "poststop"
	batch    part = "batch" // the only task of its job
)

func (g *group) taskName() string { return cmp.Or(g.task, "t") }
func (g *group) ref() string      { return g.name + "." + g.taskName() }
func (g *group) isMain() bool     { return g.part == "" || g.part == leader }
func (g *group) runsOnce() bool   { return g.part == prestart || g.part == poststop || g.part == batch }

func (g *group) job() string {
	if g.apart {
		return "k"
	}
	return "j"
}

// role is what the group's task is to Vault, or "" if it does not use Vault.
func (g *group) role() string {
	switch {
	case slices.ContainsFunc(g.inputs, func(in input) bool { return in.kind == login }):
		return g.name
	case g.reads(fromKV) || g.reads(fromLease):
		return engineRole
	}
	return ""
}

func (g *group) reads(source string) bool {
	return slices.ContainsFunc(g.inputs, func(in input) bool { return slices.Contains(in.reads, source) })
}

type instance struct {
	address string
	*group
	addresses []string // of its inputs
}

type kind string

const (
	identity    kind = "identity"
	certificate kind = "certificate"
	bundle      kind = "ca_bundle"
	template    kind = "template"
	login       kind = "vault"
)

// mode is a change_mode, as the driver sees it.
type mode string

const (
	noop    mode = "noop"
	restart mode = "restart"
	script  mode = "script"
	hup     mode = "SIGHUP"
	usr1    mode = "SIGUSR1"
)

type input struct {
	kind  kind
	name  string
	mode  mode
	splay time.Duration

	// revision is in an identity's audience, a certificate's name or a template's text.
	revision int
	ttl      time.Duration
	signers  []string // whom it trusts; a certificate is signed by the first
	unseen   bool     // an identity with no file

	// reads names sources, and earlier inputs of the task.
	reads []string
	env   bool
	wait  time.Duration // the least; the most is four times that
}

// The sources that a template can read.
const (
	fromFile     = "file"
	fromRemote   = "remote"
	fromVariable = "variable"
	fromKV       = "kv"
	fromLease    = "lease"
)

// path is the input's file or folder in the task directory.
func (in input) path() string {
	switch in.kind {
	case identity:
		return "secrets/nomad_" + in.name + ".jwt"
	case certificate:
		return "secrets/" + in.name
	case bundle:
		return "local/" + in.name + ".crt"
	case login:
		return "secrets/vault_token"
	}
	return "local/" + in.name
}

func (in input) address(task string) string {
	switch in.kind {
	case template:
		return task + "/template." + in.path()
	case login:
		return task + "/vault"
	}
	return task + "/" + string(in.kind) + "." + in.name
}

func (g *group) input(name string) (input, bool) {
	i := slices.IndexFunc(g.inputs, func(in input) bool { return in.name == name })
	if i < 0 {
		return input{}, false
	}
	return g.inputs[i], true
}

// lines lays a template out, given what stands for each thing that it reads.
func (in input) lines(value func(name string) string) string {
	text := fmt.Sprintf("%s_revision=%d\n", in.name, in.revision)
	for _, name := range in.reads {
		text += in.name + "_" + name + "=" + value(name) + "\n"
	}
	return text
}

func (g *group) expression(name string) string {
	switch other, _ := g.input(name); {
	case name == fromVariable:
		return `{{ with nomadVar "v" }}{{ .value }}{{ end }}`
	case name == fromRemote:
		return `{{ key "k" }}`
	case name == fromKV:
		return fmt.Sprintf(`{{ with secret %q }}{{ .Data.data.value }}{{ end }}`, kvPath)
	case name == fromLease:
		return fmt.Sprintf(`{{ with secret %q }}{{ .Data.password }}{{ end }}`, leasePath)
	case other.kind == identity:
		return fmt.Sprintf(`{{ identity %q }}`, name)
	case other.kind == certificate:
		return fmt.Sprintf("{{ with certificate %q }}\n{{ .CA }}{{ .Cert }}{{ end }}", name)
	case other.kind != "":
		return fmt.Sprintf("\n{{ file %q }}", other.path())
	}
	return fmt.Sprintf(`{{ file %q }}`, sourceDir.Abs(name))
}

func (j *job) hcl() string {
	var b strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	for i, g := range j.groups {
		if i == 0 || g.job() != j.groups[i-1].job() {
			if line("job %q {", g.job()); g.part == batch {
				line(`type = "batch"`)
			}
			for _, name := range j.signers() {
				if isOutside(name) {
					line("signer %q {\nvault { role = %q }\n}", name, name)
				} else {
					line("signer %q { ttl = %q }", name, j.signerTTL)
				}
			}
		}
		if i == 0 || g.name != j.groups[i-1].name {
			line("group %q {\ncount = %d\nupdate { auto_revert = %t }", g.name, g.count, g.autoRevert)
		}
		line("task %q {\ndriver = %q\nenv { revision = %d }", g.taskName(), driverName, g.revision)
		g.lifecycle(line)
		for _, in := range g.inputs {
			g.block(in, line)
		}
		if line("}"); i == len(j.groups)-1 || g.name != j.groups[i+1].name {
			line("}")
		}
		if i == len(j.groups)-1 || g.job() != j.groups[i+1].job() {
			line("}")
		}
	}
	return b.String()
}

func (g *group) lifecycle(line func(string, ...any)) {
	if g.after != "" {
		line("depends_on = [%q]", g.after)
	}
	if g.rerun {
		line("rerun = true")
	}
	if g.delay > 0 {
		line("shutdown_delay = %q\nservice {\nname = %q\n}", g.delay, g.taskName())
	}
	switch g.part {
	case batch:
	case leader:
		line("leader = true\nrestart {\nattempts = 0\nmode = \"fail\"\n}")
	case sidecar:
		line("lifecycle {\nhook = \"prestart\"\nsidecar = true\n}")
	case prestart, poststop:
		line("lifecycle { hook = %q }", g.part)
	}
}

func (g *group) block(in input, line func(string, ...any)) {
	signers := `["` + strings.Join(in.signers, `", "`) + `"]`
	switch in.kind {
	case identity:
		line("identity %q {\naud = [\"r%d\"]\nttl = %q\nfile = %t", in.name, in.revision, in.ttl, !in.unseen)
	case certificate:
		line("certificate %q {\nsigner = %q\ntrust = %s\ndns_names = [\"r%d.test\"]\nttl = %q", in.name, in.signers[0], signers, in.revision, in.ttl)
	case bundle:
		line("ca_bundle %q {\nsigners = %s", in.name, signers)
	case login:
		line("identity \"vault_default\" {\naud = [\"vault.io\"]\nalgorithm = \"ES256\"\nttl = \"15m\"\n}")
		line("vault {\nrole = %q\nenv = false", g.name)
	case template:
		line("template {\ndestination = %q\ndata = %q\nenv = %t", in.path(), in.lines(g.expression), in.env)
		if in.wait > 0 {
			line("wait {\nmin = %q\nmax = %q\n}", in.wait, 4*in.wait)
		}
	}
	switch in.mode {
	case noop:
		line("change_mode {}\n}")
		return
	case hup, usr1:
		line("change_mode {\nmode = \"signal\"\nsignal = %q", in.mode)
	case script:
		line("change_mode {\nmode = \"script\"\ncommand = \"reload\"\ntimeout = \"1h\"")
	case restart:
		line("change_mode {\nmode = \"restart\"")
	}
	line("splay = %q\n}\n}", in.splay)
}

// signers lists those in use, as one that is not would only cost time.
func (j *job) signers() []string {
	var names []string
	for _, g := range j.groups {
		for _, in := range g.inputs {
			names = append(names, in.signers...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// load parses the job, once for all the histories that use it.
func (j *job) load() (graph.Jobs, error) {
	j.once.Do(func() {
		for i, g := range j.groups {
			for index := range g.count {
				t := instance{address: fmt.Sprintf("%s/%s.%d/%s", g.job(), g.name, index, g.taskName()), group: &j.groups[i]}
				for _, in := range g.inputs {
					t.addresses = append(t.addresses, in.address(t.address))
				}
				j.tasks = append(j.tasks, t)
			}
		}
		set, diags := jobspec.Load([]string{"-"}, jobspec.Options{Stdin: strings.NewReader(j.hcl())})
		if diags.HasErrors() {
			j.err = fmt.Errorf("%w\n%s", diags, j.hcl())
			return
		}
		j.loaded = graph.Jobs{List: set.Jobs, Drivers: map[string]graph.DriverInfo{driverName: {}}}
	})
	return j.loaded, j.err
}

// task returns the group of the task at an address, or nil.
func (j *job) task(address string) *group {
	for _, t := range j.tasks {
		if t.address == address {
			return t.group
		}
	}
	return nil
}

// has reports whether the job has the input at an address.
func (j *job) has(address string) bool {
	return slices.ContainsFunc(j.tasks, func(t instance) bool { return slices.Contains(t.addresses, address) })
}

// edited returns a copy of the job with a change made to it.
func (j *job) edited(change func(*job)) *job {
	next := &job{signerTTL: j.signerTTL, groups: slices.Clone(j.groups)}
	for i := range next.groups {
		next.groups[i].inputs = slices.Clone(next.groups[i].inputs)
	}
	change(next)
	return next
}

// launch is what a process can only be given by a start.
func (g *group) launch() string {
	text := fmt.Sprint(g.revision)
	for _, in := range g.inputs {
		if in.env {
			text += " " + in.name
		}
	}
	return text
}
