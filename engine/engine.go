// Package engine runs jobs: it keeps their tasks running and the tasks'
// identities, certificates and templates fresh, and loses nothing in a crash.
//
// This package turns a caller's configuration into the engine's parts. [Validate] checks
// job files offline, [Run] runs them, and [NewClient] reaches an engine that is running.
// What they report is in package api.
package engine

import (
	"bytes"
	"context"
	"path/filepath"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/admin"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/daemon"
	"github.com/reconcile/reconcile/engine/internal/daemon/systemd"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/inspect"
	"github.com/reconcile/reconcile/engine/internal/kinds/check"
	"github.com/reconcile/reconcile/engine/internal/kinds/confirm"
	"github.com/reconcile/reconcile/engine/internal/sources/consul"
	"github.com/reconcile/reconcile/engine/internal/sources/variable"
	"github.com/reconcile/reconcile/engine/internal/state"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/jobspec"
)

// Run runs job files until every task has ended, and returns an error if one
// failed. When ctx ends it stops the tasks in order, unless KeepTasks is set.
// It leaves no goroutine behind.
func Run(ctx context.Context, config Config) error {
	c, err := config.withDefaults()
	if err != nil {
		return err
	}
	stdin, err := inspect.ReadStdin(c.Paths, c.Options.Stdin) // kept for reloads
	if err != nil {
		return err
	}
	d := daemon.Config{
		Location: state.Location(c.Location), Env: c.env(), Graph: c.graph(), Drivers: c.driverHost(),
		Load: func(ctx context.Context) (*inspect.Loaded, error) {
			c := c
			c.Options.Stdin = bytes.NewReader(stdin)
			return c.loadToRun(ctx)
		},
		Listen: c.Listen, Prune: c.Prune, KeepTasks: c.KeepTasks, Version: c.Version,
		Input:  inspect.Describe(c.Paths, c.Options, c.Drivers.PluginDir, stdin),
		Reload: c.Reload, Stop: c.Stop, Kill: c.Kill, OnStop: c.OnStop, OnEvent: c.OnEvent, OnOutput: c.OnOutput,
	}
	d.Graph.Consul, d.Graph.Prober = consul.FromEnvironment(c.Logger), check.Network{}
	d.Graph.Dialer, d.Once = confirm.Network{}, c.Once
	if d.Graph.Host, err = graph.NewHost(c.Advertise, c.HostVolumes, c.NoLimits); err != nil {
		return err
	}
	if err := d.KeepSecretsIn(c.SecretsDir); err != nil {
		return err
	}
	if c.ConsulRegister {
		d.Graph.ConsulAgent, c.Options.Ignore = consul.NewAgent(c.Logger), append(slices.Clip(c.Options.Ignore), jobspec.RuleNeedsConsulRegister.ID)
	}
	if c.Watch {
		d.Watch = slices.Concat(c.Paths, c.Options.VarFiles)
	}
	if c.NotifySystemd {
		d.Systemd = systemd.FromEnvironment(c.Logger)
	}
	return daemon.Run(ctx, d)
}

// NewClient returns a client of the engine that runs on a data directory.
func NewClient(dataDir string) control.Client {
	if abs, err := filepath.Abs(dataDir); err == nil {
		dataDir = abs
	}
	return control.Client{DataDir: dataDir}
}

// NewAdmin returns what works on the variables, backups and hosts at a location.
func NewAdmin(l Location) (admin.Admin, error) {
	at, err := l.resolve()
	return admin.Admin{Location: at}, err
}

// MaxVariableSize bounds the bytes of a variable's keys and values together.
const MaxVariableSize = variable.MaxSize

// IsBackup reports whether a file is a backup, sealed with whatever key.
func IsBackup(file []byte) bool { return shared.IsBackup(file) }
