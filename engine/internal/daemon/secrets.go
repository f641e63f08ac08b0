package daemon

import (
	"slices"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
)

// KeepSecretsIn has the tasks' secrets/ kept below a folder, unless its name is empty.
func (c *Config) KeepSecretsIn(folder string) error {
	if folder == "" {
		return nil
	}
	root, inMemory, err := taskdir.OpenSecretsRoot(folder)
	if err != nil {
		return err
	}
	if !inMemory {
		c.Env.Log.Warn("--secrets-dir is not on a tmpfs, so the secrets in it outlast a reboot", "path", folder)
	}
	c.Graph.SecretsRoot = root
	c.Env.DenyRead = append(slices.Clone(c.Env.DenyRead), root)
	c.Env.Host.Deny = append(slices.Clone(c.Env.Host.Deny), root)
	c.Env.Installer = c.Env.Host
	return nil
}
