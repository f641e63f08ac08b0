package task

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// inherited is all that a task gets of the engine's environment.
var inherited = []string{"PATH", "LANG", "TZ"}

// Definition is a task as the job now has it.
type Definition struct {
	Task   *resource.Task
	Inputs []resource.Input

	// Checks are the addresses of nodes whose output is a [resource.Health].
	Checks []loop.Address

	// Config is the driver's options, which Schema gives again for each start that
	// has variables from inputs.
	Config    []byte
	Schema    jobspec.Schema
	Container bool
	LogDir    string

	// External says that the task stands for a service that others start. CanRestart is
	// false if its config gives no way to restart that.
	External, CanRestart bool

	// Volumes has those that the task mounts, by name.
	Volumes map[string]Volume
	Limits  driver.Limits

	// Leaving is set for a task that its job no longer has. It keeps its last definition,
	// and its inputs, until it has ended.
	Leaving Dismissal

	// Initial is set for the files as first loaded.
	Initial bool

	order order
	once  sync.Once
	sum   string
}

// Launch is the part of a task that a process cannot be given except by a start.
// Its encoding leaves out what is unset, so a field added later restarts nothing.
type Launch struct {
	Driver    string            `json:"driver"`
	Config    json.RawMessage   `json:"config,omitempty"`
	User      string            `json:"user,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	Meta      map[string]string `json:"meta,omitempty"`
	Ports     map[string][2]int `json:"ports,omitempty"`
	EnvInputs []string          `json:"env_inputs,omitempty"`
	isolation
}

// Launch returns what the task is started with, apart from its inputs.
func (d *Definition) Launch() Launch {
	s := d.Task.Spec
	l := Launch{Driver: s.Driver, Config: d.Config, User: s.User, Env: s.Env, Meta: s.Meta, Ports: map[string][2]int{}}
	for _, p := range d.ports() {
		l.Ports[p.Label] = [2]int{p.Host, p.To}
	}
	for _, in := range d.Inputs {
		if in.InEnv {
			l.EnvInputs = append(l.EnvInputs, d.Task.Shorten(in.Address))
		}
	}
	slices.Sort(l.EnvInputs)
	l.isolation = d.isolation()
	return l
}

// digest is kept only inside sealed records, as the environment may hold secrets.
func (l Launch) digest() string {
	encoded, _ := json.Marshal(l) // Config is valid JSON, and the rest is plain
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:])
}

func (d *Definition) digest() string {
	d.once.Do(func() { d.sum = d.Launch().digest() })
	return d.sum
}

// Outdates reports whether a process was started from another definition.
func (d *Definition) Outdates(s *resource.TaskState) bool { return s.Spec != d.digest() }

func (d *Definition) ports() []driver.Port {
	var ports []driver.Port
	for _, p := range d.Task.Group.Ports {
		ports = append(ports, driver.Port{Label: d.Task.Spec.PortLabel(p), Host: d.Task.Instance.Ports[p.Label], To: p.To})
	}
	return ports
}

func (d *Definition) hostPorts() (numbers []int) {
	for _, p := range d.ports() {
		numbers = append(numbers, p.Host)
	}
	return numbers
}

// longLived reports whether an exit is a failure whatever its status.
func (d *Definition) longLived() bool { return longLived(d.Task) }

func longLived(t *resource.Task) bool {
	l := t.Spec.Lifecycle
	return l.Sidecar || (l.Hook == jobspec.Main && t.Job.Type == jobspec.Service)
}

// OneShot reports whether a task is meant to end by itself.
func OneShot(job *jobspec.Job, spec *jobspec.Task) bool {
	return !longLived(&resource.Task{Job: job, Spec: spec})
}

// request returns what the driver is asked to start.
func (d *Definition) request(id string, inputs []input) (driver.Task, error) {
	t := d.Task
	spec, config := t.Spec, d.Config
	instance := t.Instance
	instance.Env = map[string]string{}
	for _, in := range inputs {
		maps.Copy(instance.Env, in.current.Value.Env)
	}
	if len(instance.Env) > 0 {
		var diags jobspec.Diagnostics
		if spec, diags = spec.Resolve(instance); !diags.HasErrors() {
			config, diags = spec.Config(d.Schema)
		}
		if diags.HasErrors() {
			return driver.Task{}, withoutValues(diags)
		}
	}

	environ := map[string]string{}
	for _, name := range inherited {
		if value, ok := os.LookupEnv(name); ok && (name != "PATH" || !d.Container) {
			environ[name] = value
		}
	}
	maps.Copy(environ, t.Login)
	maps.Copy(environ, spec.Environ())
	request := driver.Task{
		ID: id, Name: string(t.Address), Config: config, User: spec.User,
		Dir: t.Dir.Path, AllocDir: t.Dir.Alloc(), Ports: d.ports(),
	}
	for _, name := range slices.Sorted(maps.Keys(environ)) {
		request.Env = append(request.Env, name+"="+environ[name])
	}
	d.isolate(&request)
	if !spec.Logs.Disabled {
		request.Logs = driver.Logs{Dir: d.LogDir, MaxFiles: spec.Logs.MaxFiles, MaxFileBytes: spec.Logs.MaxFileBytes}
	}
	for _, in := range d.Inputs {
		if in.ForDriver {
			request.RegistryAuth = append(request.RegistryAuth, t.Dir.Abs(in.Paths[0]))
		}
	}
	return request, nil
}

// withoutValues keeps where diagnostics point, and drops the details, which may
// quote a variable that came from a secret.
func withoutValues(diags jobspec.Diagnostics) error {
	var bare jobspec.Diagnostics
	for _, d := range diags {
		if d.Severity == jobspec.SeverityError {
			bare = append(bare, jobspec.Diagnostic{Severity: d.Severity, Range: d.Range, Summary: "this does not fit the value that a variable has at run time"})
		}
	}
	return bare
}
