package engine

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/sources/vault"
	"github.com/reconcile/reconcile/engine/internal/state"
	"github.com/reconcile/reconcile/engine/internal/state/etcd"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/host"
)

// The defaults of a [Config].
const (
	defaultSecretRefresh = 30 * time.Second
	defaultIssuerKeyTTL  = 90 * 24 * time.Hour

	// DefaultStoreLease is how long a silent host counts as live in a shared store.
	DefaultStoreLease = etcd.DefaultLease
)

// Location is a [state.Location] as a caller gives it: its paths may be relative, and
// an empty Node means the host's name.
type Location state.Location

// VaultLogin names a token file, or the files of an AppRole.
type VaultLogin = vault.Login

// Input is job files, and what it takes to read them.
type Input struct {
	Paths   []string
	Options jobspec.Options
	Drivers Drivers

	// AllowUnknownDrivers leaves the options of a driver that is not installed
	// unchecked. A run and a plan need every driver, and ignore it.
	AllowUnknownDrivers bool

	// AllowUnsupported has [Validate] give only a warning for what a run would refuse.
	AllowUnsupported bool

	// Advertise is the host's address at which tasks' ports are reached. It is 127.0.0.1 if unset.
	Advertise netip.Addr
}

// Drivers says where drivers are found.
type Drivers struct {
	Builtins  []host.Builtin
	PluginDir string
}

// Config is how an engine runs.
type Config struct {
	Input
	Location

	// AllowRead holds folders that templates may read, besides the job file's.
	AllowRead []string

	// AllowWrite holds the folders of the host below which jobs may put files.
	AllowWrite []string

	// HostVolumes says where host volumes are, each as NAME=DIR.
	HostVolumes []string

	// SecretsDir, if set, is a folder on a tmpfs for the tasks' secrets/.
	SecretsDir string

	// NoLimits leaves the tasks' resources unenforced.
	NoLimits bool

	// Listen is the HOST:PORT that serves keys, metrics and health. Issuer is the
	// URL at which verifiers reach it, and is made from Listen if empty.
	Listen string
	Issuer string

	// VaultLogin is how the engine gets a Vault token of its own, if not from VAULT_TOKEN.
	VaultLogin VaultLogin

	SecretRefresh time.Duration
	IssuerKeyTTL  time.Duration

	// Version is what a status gives for the engine's.
	Version string

	// ConsulRegister registers the services whose provider is Consul.
	ConsulRegister bool

	// Prune stops and forgets jobs that the store has and the files do not.
	Prune bool

	// KeepTasks leaves the tasks running when the context ends.
	KeepTasks bool

	// Once ends the run when all is fresh, or with an error when what is left has failed.
	// It takes external tasks only.
	Once bool

	// Watch applies the job files again when they are edited.
	Watch bool

	// NotifySystemd sends the notices of sd_notify(3), if the environment asks for them.
	NotifySystemd bool

	// Reload applies the job files again at each receive. Stop stops the tasks in order, even
	// with KeepTasks, and Kill ends that with SIGKILL. Each may be nil.
	Reload <-chan struct{}
	Stop   <-chan struct{}
	Kill   <-chan struct{}

	// Each of these may be nil. OnEvent and OnOutput are called from goroutines of
	// their own, so a slow one delays no task.
	Logger   hclog.Logger
	OnEvent  func(api.Event)
	OnOutput func(api.Output)
	OnReport func(api.Report)

	// OnStop, if set, is called whenever the engine is told to stop its tasks. [Run] waits
	// for OnEvent and OnOutput to take what is left, so from then on they should not stall.
	OnStop func()
}

func (l Location) resolve() (state.Location, error) {
	at := state.Location(l)
	if l.DataDir == "" {
		return at, errors.New("no data directory is given")
	}
	var err error
	if at.DataDir, err = filepath.Abs(l.DataDir); err != nil {
		return at, err
	}
	if l.KeyFile != "" {
		if at.KeyFile, err = filepath.Abs(l.KeyFile); err != nil {
			return at, err
		}
	}
	if l.Node == "" {
		at.Node, err = os.Hostname()
	}
	return at, err
}

func (c Config) withDefaults() (Config, error) {
	at, err := c.resolve()
	if c.Location = Location(at); err != nil {
		return c, err
	}
	c.SecretRefresh = cmp.Or(c.SecretRefresh, defaultSecretRefresh)
	c.IssuerKeyTTL = cmp.Or(c.IssuerKeyTTL, defaultIssuerKeyTTL)
	if c.SecretRefresh < 100*time.Millisecond {
		return c, errors.New("the secret refresh interval must be at least 100ms")
	}
	if c.IssuerKeyTTL < 3*time.Second {
		return c, errors.New("the life of an issuer key must be at least 3s")
	}
	if c.VaultLogin, err = c.VaultLogin.Resolve(); err != nil {
		return c, err
	}
	if c.Logger == nil {
		c.Logger = hclog.NewNullLogger()
	}
	if slices.Contains(c.AllowWrite, "") {
		return c, errors.New("a folder that may be written has an empty name")
	}
	if c.AllowRead, err = absoluteFolders(c.AllowRead); err == nil {
		c.AllowWrite, err = absoluteFolders(c.AllowWrite)
	}
	return c, err
}

func absoluteFolders(given []string) (folders []string, err error) {
	folders = make([]string, len(given))
	for i, folder := range given {
		if folders[i], err = filepath.Abs(folder); err != nil {
			return nil, fmt.Errorf("folder %s: %w", folder, err)
		}
	}
	return folders, nil
}
