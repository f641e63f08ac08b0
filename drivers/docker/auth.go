package docker

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/registry"

	"github.com/reconcile/reconcile/plugins/driver"
)

const maxAuthFile = 1 << 20

// credentials gives the task's credentials for a registry as the API takes them,
// or "" if it has none. They go to no registry but the one they are meant for.
func (c *config) credentials(spec driver.Task, domain string) (string, error) {
	if a := c.Auth; a != nil && a.Username+a.Password != "" && registryOf(cmp.Or(a.ServerAddress, domain)) == domain {
		return authconfig.Encode(registry.AuthConfig{Username: a.Username, Password: a.Password, ServerAddress: domain})
	}
	for _, path := range spec.RegistryAuth {
		entries, err := readAuthFile(spec.Dir, path)
		if err != nil {
			return "", driver.Errorf(driver.ErrRetry, "read registry credentials from %s: %w", path, err)
		}
		for _, server := range slices.Sorted(maps.Keys(entries)) {
			if entry := entries[server]; registryOf(server) == domain {
				entry.ServerAddress = domain
				return authconfig.Encode(entry)
			}
		}
	}
	return "", nil
}

// registryOf reduces the ways to write a registry to the one in an image's name.
func registryOf(server string) string {
	if _, rest, ok := strings.Cut(server, "://"); ok {
		server = rest
	}
	server, _, _ = strings.Cut(server, "/")
	if slices.Contains([]string{"index.docker.io", "registry-1.docker.io", "registry.hub.docker.com"}, server) {
		return "docker.io"
	}
	return server
}

// readAuthFile reads a Docker config.json in the task directory, where the task
// may have left a link or a FIFO in its place.
func readAuthFile(taskDir, path string) (map[string]registry.AuthConfig, error) {
	rel, err := filepath.Rel(taskDir, path)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(taskDir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	file, err := root.OpenFile(rel, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}

	errMalformed := errors.New("it is not a Docker config.json") // a parser's error may quote it
	var content struct {
		Auths map[string]registry.AuthConfig `json:"auths"`
	}
	if json.NewDecoder(io.LimitReader(file, maxAuthFile)).Decode(&content) != nil {
		return nil, errMalformed
	}
	for server, entry := range content.Auths {
		if entry.Auth == "" {
			continue
		}
		pair, err := base64.StdEncoding.DecodeString(entry.Auth)
		if err != nil {
			return nil, errMalformed
		}
		entry.Username, entry.Password, _ = strings.Cut(string(pair), ":")
		entry.Auth = ""
		content.Auths[server] = entry
	}
	return content.Auths, nil
}
