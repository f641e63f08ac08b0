package summary

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/jobspec"
)

// Builder makes a [Set]. It describes tasks as they were loaded, so run-time
// variables stand as they were typed and the instances of a task share the work.
type Builder struct {
	Set Set

	files    map[string]*hcl.File
	literals map[string]map[int]literals
	tasks    map[*jobspec.Task][]Fields
}

// NewBuilder returns a builder for the jobs of some files.
func NewBuilder(files map[string]*hcl.File) *Builder {
	return &Builder{Set: Set{}, files: files, literals: map[string]map[int]literals{}, tasks: map[*jobspec.Task][]Fields{}}
}

func (b *Builder) sheet(job *jobspec.Job) sheet {
	name := job.Range.Filename
	if b.literals[name] == nil && b.files[name] != nil {
		b.literals[name] = literalsOf(b.files[name].Bytes)
	}
	return sheet{Fields{}, b.literals[name][job.Range.Start.Byte], job.Sensitive}
}

// AddSigner adds a signer that a job declares.
func (b *Builder) AddSigner(job *jobspec.Job, spec *jobspec.Signer) {
	s := b.sheet(job)
	s.duration("ttl", spec.TTL)
	s.duration("renew_after", spec.RenewAfter)
	s.plain("key_type", string(spec.KeyType))
	s.text("cert_file", spec.CertFile)
	s.text("key_file", spec.KeyFile)
	b.Set[signer.Address(spec.Name)] = newRecord(map[string]Fields{"": s.Fields})
}

// Task is one instance of a task.
type Task struct {
	Address          loop.Address
	Job              *jobspec.Job
	Group            *jobspec.Group
	Loaded, Resolved *jobspec.Task
	Schema           jobspec.Schema
}

// AddTask adds an instance of a task, with its inputs.
func (b *Builder) AddTask(t Task) {
	if b.tasks[t.Loaded] == nil {
		b.tasks[t.Loaded] = b.describe(t)
	}
	r, fields := newRecord(map[string]Fields{}), b.tasks[t.Loaded]
	if names := endings(t.Resolved); len(names) == len(fields) {
		for i, name := range names {
			r.Resources[name] = fields[i]
		}
	}
	b.Set[t.Address] = r
}

// endings lists what a task and each of its inputs add to its address.
func endings(t *jobspec.Task) []string {
	names := []string{""}
	for _, in := range t.Identities {
		names = append(names, "/identity."+in.Name)
	}
	for _, in := range t.Certificates {
		names = append(names, "/certificate."+in.Name)
	}
	for _, in := range t.CABundles {
		names = append(names, "/ca_bundle."+in.Name)
	}
	for _, in := range t.RegistryAuths {
		names = append(names, "/registry_auth."+in.Name)
	}
	for _, in := range t.Templates {
		names = append(names, "/template."+in.Destination)
	}
	if t.Vault != nil {
		names = append(names, "/vault")
	}
	return names
}

// describe returns the fields of a task and its inputs, in the order of [endings].
func (b *Builder) describe(t Task) []Fields {
	var all []Fields
	next := func(change jobspec.ChangeMode) sheet {
		s := b.sheet(t.Job)
		s.changeMode(change)
		all = append(all, s.Fields)
		return s
	}
	next(jobspec.ChangeMode{}).task(t)
	for _, in := range t.Loaded.Identities {
		next(in.Change).identity(in)
	}
	for _, in := range t.Loaded.Certificates {
		next(in.Change).certificate(in)
	}
	for _, in := range t.Loaded.CABundles {
		next(in.Change).bundle(in)
	}
	for _, in := range t.Loaded.RegistryAuths {
		next(in.Change).registryAuth(in)
	}
	for _, in := range t.Loaded.Templates {
		next(in.Change).template(in)
	}
	if in := t.Loaded.Vault; in != nil {
		next(in.Change).vault(in)
	}
	return all
}

func (s sheet) task(of Task) {
	t := of.Loaded
	s.plain("type", string(of.Job.Type))
	s.text("namespace", strings.TrimPrefix(of.Job.Namespace, "default"))
	s.plain("driver", t.Driver)
	s.text("user", t.User)
	s.flag("leader", t.Leader)
	config, _ := t.Config(of.Schema) // it has been checked
	decoder := json.NewDecoder(bytes.NewReader(config))
	decoder.UseNumber()
	if options := map[string]any{}; decoder.Decode(&options) == nil {
		s.tree("config", options, "")
	}
	for name, value := range t.Env {
		s.hide("env."+name, value)
	}
	for name, value := range t.Meta {
		s.opaque("meta."+name, value, name)
	}
	for _, p := range of.Group.Ports {
		s.flag("port."+p.Label, true)
		s.number("port."+p.Label+".static", p.Static)
		s.number("port."+p.Label+".to", p.To)
	}
	s.plain("kill_signal", cmp.Or(t.KillSignal, "SIGTERM"))
	s.duration("kill_timeout", t.KillTimeout)
	s.duration("shutdown_delay", t.ShutdownDelay)
	s.duration("input_timeout", t.InputTimeout)
	s.plain("lifecycle.hook", string(t.Lifecycle.Hook))
	s.flag("lifecycle.sidecar", t.Lifecycle.Sidecar)
	for i, ref := range t.DependsOn {
		s.plain(fmt.Sprintf("depends_on[%d]", i), ref.Group+"."+ref.Task)
	}
	if r := t.Restart; r != nil {
		s.plain("restart.attempts", strconv.Itoa(r.Attempts))
		s.duration("restart.interval", r.Interval)
		s.duration("restart.delay", r.Delay)
		s.plain("restart.mode", map[bool]string{true: "fail", false: "delay"}[r.Fail])
	}
	u := of.Group.Update
	s.plain("update.max_parallel", strconv.Itoa(u.MaxParallel))
	s.duration("update.min_healthy_time", u.MinHealthyTime)
	s.duration("update.healthy_deadline", u.HealthyDeadline)
	s.plain("update.health_check", map[bool]string{true: "task_states", false: "checks"}[u.IgnoreChecks])
	s.number("logs.max_files", t.Logs.MaxFiles)
	s.number("logs.max_file_size", int(t.Logs.MaxFileBytes>>20))
	s.flag("logs.disabled", t.Logs.Disabled)
	for i, service := range t.Services {
		s.service(fmt.Sprintf("service[%d].", i), service)
	}
}

func (s sheet) service(at string, in *jobspec.ServiceBlock) {
	s.text(at+"name", in.Name)
	s.text(at+"port", in.Port)
	s.text(at+"address", in.Address)
	s.arguments(at+"tags", in.Tags)
	for i, c := range in.Checks {
		at := fmt.Sprintf("%scheck[%d].", at, i)
		s.plain(at+"type", string(c.Type))
		s.text(at+"port", c.Port)
		s.duration(at+"interval", c.Interval)
		s.duration(at+"timeout", c.Timeout)
		s.number(at+"success_before_passing", c.SuccessBeforePassing)
		s.number(at+"failures_before_critical", c.FailuresBeforeCritical)
		s.number(at+"check_restart.limit", c.RestartLimit)
		s.flag(at+"check_restart.ignore_warnings", c.IgnoreWarnings)
		s.duration(at+"check_restart.grace", c.RestartGrace)
		s.plain(at+"protocol", c.Protocol)
		s.plain(at+"method", c.Method)
		s.text(at+"tls_server_name", c.TLSServerName)
		s.flag(at+"tls_skip_verify", c.TLSSkipVerify)
		s.command(at, jobspec.Command{Command: c.Command, Args: c.Args})
		if c.Path != "" {
			s.opaque(at+"path", c.Path, "")
		}
		if c.Body != "" {
			s.hide(at+"body", c.Body)
		}
		for name, values := range c.Header {
			s.hide(at+"header."+name, fmt.Sprintf("%q", values))
		}
	}
}

func (s sheet) command(at string, c jobspec.Command) {
	s.text(at+"command", c.Command)
	s.arguments(at+"args", c.Args)
	s.duration(at+"timeout", c.Timeout)
}

func (s sheet) changeMode(c jobspec.ChangeMode) {
	s.plain("change_mode", string(c.Mode))
	s.plain("change_signal", c.Signal)
	s.command("change_script.", c.Script)
	s.flag("change_script.fail_on_error", c.FailOnError)
	s.duration("splay", c.Splay)
}

func (s sheet) identity(in *jobspec.Identity) {
	s.texts("aud", in.Audience)
	s.duration("ttl", in.TTL)
	s.plain("algorithm", string(in.Algorithm))
	s.flag("env", in.EnvName != "")
	s.plain("filepath", in.Path)
}

func (s sheet) certificate(in *jobspec.Certificate) {
	s.plain("signer", in.Signer)
	s.plain("trust", strings.Join(in.Trust, ", "))
	s.text("common_name", in.CommonName)
	s.texts("dns_names", in.DNSNames)
	for i, ip := range in.IPAddresses {
		s.text(fmt.Sprintf("ip_addresses[%d]", i), ip.String())
	}
	s.texts("uris", in.URIs)
	s.text("names_file", in.NamesFile)
	s.flag("usages.server", in.Server)
	s.flag("usages.client", in.Client)
	s.plain("key_type", string(in.KeyType))
	s.duration("ttl", in.TTL)
	s.duration("renew_after", in.RenewAfter)
	if in.PKCS12 != nil {
		s.hide("pkcs12.password", in.PKCS12.Password)
	}
}

func (s sheet) bundle(in *jobspec.CABundle) {
	s.plain("signers", strings.Join(in.Signers, ", "))
	s.texts("files", in.Files)
	s.plain("destination", in.Destination)
}

func (s sheet) registryAuth(in *jobspec.RegistryAuth) {
	s.texts("registries", in.Registries)
	s.text("username", in.Username)
	s.plain("identity", in.Identity)
	s.text("token_file", in.TokenFile)
	s.text("vault_secret.path", in.VaultPath)
	s.text("vault_secret.field", in.VaultField)
}

func (s sheet) template(in *jobspec.Template) {
	if s.text("source", in.Source); in.Source == "" {
		s.hide("data", in.Data)
	}
	s.flag("env", in.Env)
	s.flag("once", in.Once)
	if in.PermsStated {
		s.plain("perms", in.Perms.String())
	}
	for name, id := range map[string]*int{"uid": in.UID, "gid": in.GID} {
		if id != nil {
			s.plain(name, strconv.Itoa(*id))
		}
	}
	s.text("left_delimiter", in.LeftDelimiter)
	s.text("right_delimiter", in.RightDelimiter)
	s.plain("error_on_missing_key", strconv.FormatBool(!in.AllowMissingKeys))
	s.duration("wait.min", in.WaitMin)
	s.duration("wait.max", in.WaitMax)
	if in.Verify != nil {
		s.command("verify.", *in.Verify)
	}
}

func (s sheet) vault(in *jobspec.Vault) {
	s.text("role", in.Role)
	s.text("namespace", in.Namespace)
	s.text("auth_path", in.AuthPath)
	s.plain("identity", in.Identity)
	s.flag("env", in.Env)
	s.flag("disable_file", in.DisableFile)
}
