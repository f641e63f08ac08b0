package summary

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/jobspec"
)

// describeTask writes down the settings of a task itself.
func describeTask(s fields.Sheet, of Task) {
	t := of.Loaded
	s.Plain("type", string(of.Job.Type))
	s.Text("namespace", strings.TrimPrefix(of.Job.Namespace, "default"))
	s.Plain("driver", t.Driver)
	s.Text("user", t.User)
	s.Flag("leader", t.Leader)
	config, _ := t.Config(of.Schema) // it has been checked
	decoder := json.NewDecoder(bytes.NewReader(config))
	decoder.UseNumber()
	if options := map[string]any{}; decoder.Decode(&options) == nil {
		s.Tree("config", options, "")
	}
	for name, value := range t.Env {
		s.Hide("env."+name, value)
	}
	for name, value := range t.Meta {
		s.Opaque("meta."+name, value, name)
	}
	for _, p := range of.Group.Ports {
		s.Flag("port."+p.Label, true)
		s.Number("port."+p.Label+".static", p.Static)
		s.Number("port."+p.Label+".to", p.To)
	}
	describeIsolation(s, t)
	s.Plain("kill_signal", cmp.Or(t.KillSignal, "SIGTERM"))
	s.Duration("kill_timeout", t.KillTimeout)
	s.Duration("shutdown_delay", t.ShutdownDelay)
	s.Duration("input_timeout", t.InputTimeout)
	s.Plain("lifecycle.hook", string(t.Lifecycle.Hook))
	s.Flag("lifecycle.sidecar", t.Lifecycle.Sidecar)
	s.Flag("rerun", t.Rerun)
	for i, ref := range t.DependsOn {
		s.Plain(fmt.Sprintf("depends_on[%d]", i), ref.String())
	}
	if r := t.Restart; r != nil {
		s.Plain("restart.attempts", strconv.Itoa(r.Attempts))
		s.Duration("restart.interval", r.Interval)
		s.Duration("restart.delay", r.Delay)
		s.Plain("restart.mode", map[bool]string{true: "fail", false: "delay"}[r.Fail])
	}
	u := of.Group.Update
	s.Plain("update.max_parallel", strconv.Itoa(u.MaxParallel))
	s.Duration("update.min_healthy_time", u.MinHealthyTime)
	s.Duration("update.healthy_deadline", u.HealthyDeadline)
	s.Plain("update.health_check", map[bool]string{true: "task_states", false: "checks"}[u.IgnoreChecks])
	s.Flag("update.auto_revert", u.AutoRevert)
	s.Number("logs.max_files", t.Logs.MaxFiles)
	s.Number("logs.max_file_size", int(t.Logs.MaxFileBytes>>20))
	s.Flag("logs.disabled", t.Logs.Disabled)
}

func describeInstalls(s fields.Sheet, installs []resource.Install) {
	for i, in := range installs {
		at := fmt.Sprintf("install[%d].", i)
		s.Plain(at+"path", in.Path)
		s.Text(at+"user", in.User)
		s.Text(at+"group", in.Group)
		if in.PermsStated {
			s.Plain(at+"perms", in.Perms.String())
		}
	}
}

func describeConfirms(s fields.Sheet, confirms []jobspec.Confirm) {
	for i, c := range confirms {
		at := fmt.Sprintf("confirm[%d].", i)
		s.Plain(at+"address", c.Address)
		s.Plain(at+"server_name", c.ServerName)
		s.Plain(at+"starttls", string(c.StartTLS))
		s.Duration(at+"timeout", c.Timeout)
		s.Plain(at+"on_failure", map[bool]string{true: "restart", false: "report"}[c.Restart])
	}
}

func describeIsolation(s fields.Sheet, t *jobspec.Task) {
	for i, m := range t.VolumeMounts {
		at := fmt.Sprintf("volume_mount[%d].", i)
		s.Plain(at+"source", m.Source)
		s.Text(at+"destination", m.Destination)
		s.Flag(at+"read_only", m.ReadOnly)
		s.Plain(at+"propagation_mode", strings.TrimPrefix(m.Propagation, "private"))
		s.Plain(at+"selinux_label", m.SELinuxLabel)
	}
	if n := t.Network; n != nil {
		s.Text("network.mode", n.Name)
		s.Text("network.hostname", n.Hostname)
		s.Text("network.cni.args.MAC", n.MAC)
		s.Text("network.cni.args.IP", n.IP)
		s.Texts("network.dns.servers", n.DNSServers)
		s.Texts("network.dns.searches", n.DNSSearches)
		s.Texts("network.dns.options", n.DNSOptions)
	}
	s.Number("resources.cpu", t.Resources.CPU)
	s.Number("resources.cores", t.Resources.Cores)
	s.Number("resources.memory", t.Resources.Memory)
	s.Number("resources.memory_max", t.Resources.MemoryMax)
}
