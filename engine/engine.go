// Package engine runs jobs: it keeps their tasks running and the tasks'
// identities, certificates and templates fresh, and loses nothing in a crash.
//
// [Validate] checks job files offline, [Run] runs them, and a [Client] asks and
// steers an engine that is running.
package engine

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/plugins/host"
)

// The defaults of a [Config].
const (
	DefaultSecretRefresh = 30 * time.Second
	DefaultIssuerKeyTTL  = 90 * 24 * time.Hour
)

// Location says where an engine keeps its state.
type Location struct {
	DataDir string

	// KeyFile seals the secrets in the store. Empty means a key in DataDir.
	KeyFile string

	// Store is the URL of a store that hosts share. Empty means the embedded one.
	Store  string
	Access StoreAccess

	// Node is this host's name among them. Empty means its host name.
	Node string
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

	// Listen is the HOST:PORT that serves keys, metrics and health. Issuer is the
	// URL at which verifiers reach it, and is made from Listen if empty.
	Listen string
	Issuer string

	SecretRefresh time.Duration
	IssuerKeyTTL  time.Duration

	// Prune stops and forgets jobs that the store has and the files do not.
	Prune bool

	// KeepTasks leaves the tasks running when the context ends.
	KeepTasks bool

	// Watch applies the job files again when they are edited.
	Watch bool

	// NotifySystemd sends the notices of sd_notify(3), if the environment asks for them.
	NotifySystemd bool

	// Reload applies the job files again at each receive. Kill ends an orderly stop
	// with SIGKILL. Either may be nil.
	Reload <-chan struct{}
	Kill   <-chan struct{}

	// Each of these may be nil. OnEvent and OnOutput are called from goroutines of
	// their own, so a slow one delays no task.
	Logger   hclog.Logger
	OnEvent  func(api.Event)
	OnOutput func(api.Output)
	OnReport func(Report)
}

func (l Location) withDefaults() (Location, error) {
	if l.DataDir == "" {
		return l, errors.New("no data directory is given")
	}
	var err error
	if l.DataDir, err = filepath.Abs(l.DataDir); err != nil {
		return l, err
	}
	if l.KeyFile != "" {
		if l.KeyFile, err = filepath.Abs(l.KeyFile); err != nil {
			return l, err
		}
	}
	if l.Node == "" {
		l.Node, err = os.Hostname()
	}
	return l, err
}

func (c Config) withDefaults() (_ Config, err error) {
	if c.Location, err = c.Location.withDefaults(); err != nil {
		return c, err
	}
	c.SecretRefresh = cmp.Or(c.SecretRefresh, DefaultSecretRefresh)
	c.IssuerKeyTTL = cmp.Or(c.IssuerKeyTTL, DefaultIssuerKeyTTL)
	if c.SecretRefresh < 100*time.Millisecond {
		return c, errors.New("the secret refresh interval must be at least 100ms")
	}
	if c.IssuerKeyTTL < 3*time.Second {
		return c, errors.New("the life of an issuer key must be at least 3s")
	}
	if c.Logger == nil {
		c.Logger = hclog.NewNullLogger()
	}
	folders := make([]string, len(c.AllowRead))
	for i, folder := range c.AllowRead {
		if folders[i], err = filepath.Abs(folder); err != nil {
			return c, fmt.Errorf("folder %s: %w", folder, err)
		}
	}
	c.AllowRead = folders
	return c, nil
}
