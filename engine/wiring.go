package engine

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/inspect"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/vault"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/plugins/host"
)

// wallClock leaves out the monotonic reading, which stops while a machine sleeps.
func wallClock() time.Time { return time.Now().Round(0) }

// bootID tells one boot of the machine from the next.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it a reboot counts as a failure
	return strings.TrimSpace(string(id))
}

// env returns the parts of the world that a run and a plan have in common.
func (c Config) env() *resource.Env {
	env := &resource.Env{
		Now: wallClock, Random: resource.NewRandom(store.NewKey()), NewKey: pki.NewKey, Log: c.Logger,
		Pacing: resource.Patient{}, PortIsFree: graph.FreePorts(c.Advertise),
		Files: taskdir.Disk(), Node: c.Node, IssuerURL: c.Issuer, SecretRefresh: c.SecretRefresh,
		AllowRead: c.AllowRead, DenyRead: append([]string{c.DataDir}, c.VaultLogin.Files()...),
	}
	if c.KeyFile != "" {
		env.DenyRead = append(env.DenyRead, c.KeyFile)
	}
	env.Host = taskdir.Host{Folders: c.AllowWrite, Deny: env.DenyRead}
	env.Installer = env.Host
	return env
}

// graph returns the settings of the graph that a run and a plan have in common.
func (c Config) graph() graph.Config {
	self, _ := os.Executable() // without it no built-in driver starts
	return graph.Config{
		DataDir: c.DataDir, BootID: bootID(), CPUs: graph.UsableCPUs(), IssuerKeyTTL: c.IssuerKeyTTL, Vault: vault.FromEnvironment(wallClock, c.VaultLogin),
		Trusted: slices.Concat(c.Paths, c.Options.VarFiles, []string{c.Drivers.PluginDir, self}),
	}
}

// host is enough to list the drivers, and to ask each about itself.
func (d Drivers) host() host.Config { return host.Config{Builtins: d.Builtins, PluginDir: d.PluginDir} }

// driverHost also reaches the drivers that run on the data directory.
func (c Config) driverHost() host.Config {
	h := c.Drivers.host()
	h.StateDir, h.Logger = datadir.Drivers(c.DataDir), c.Logger
	return h
}

func (in Input) load(ctx context.Context, checks inspect.Checks) *inspect.Loaded {
	return inspect.Load(ctx, in.Paths, in.Options, in.Drivers.host(), checks)
}

// loadToRun reads and checks the job files, and waives nothing.
func (c Config) loadToRun(ctx context.Context) (*inspect.Loaded, error) {
	files := c.load(ctx, inspect.Checks{})
	files.RefuseUnsupported()
	if c.OnReport != nil && len(files.Report.Diagnostics) > 0 {
		c.OnReport(files.Report)
	}
	return files, files.Err()
}
