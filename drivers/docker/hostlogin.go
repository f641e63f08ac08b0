package docker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/registry"
)

const (
	// hubServer is the name under which docker login keeps Docker Hub.
	hubServer = "https://index.docker.io/v1/"

	helperTimeout = 30 * time.Second
)

// home allows for systemd, which gives a root service no HOME.
func home() string {
	if dir, err := os.UserHomeDir(); err == nil {
		return dir
	}
	if u, err := user.Current(); err == nil {
		return u.HomeDir
	}
	return "/"
}

func dockerAuthFiles() []string {
	return []string{filepath.Join(cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(home(), ".docker")), "config.json")}
}

// hostLogin returns what docker login has stored for a repository, as the API takes it, or "".
// A file that cannot be used is an error only if no later one has a login.
func hostLogin(ctx context.Context, files []string, repository string) (_ string, first error) {
	for _, name := range files {
		login, err := loginIn(ctx, name, repository)
		if err == nil && login != (registry.AuthConfig{}) {
			login.ServerAddress = registryOf(repository)
			return authconfig.Encode(login)
		}
		if err != nil && first == nil {
			first = fmt.Errorf("%s: %w", name, err)
		}
	}
	return "", first
}

func loginIn(ctx context.Context, name, repository string) (none registry.AuthConfig, _ error) {
	text, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(bytes.TrimSpace(text)) == 0 {
		return none, nil
	} else if err != nil {
		return none, withoutPath(err)
	}
	file, err := parseAuthFile(text)
	if err != nil {
		return none, err
	}
	return file.login(ctx, repository)
}

func (f authFile) login(ctx context.Context, repository string) (registry.AuthConfig, error) {
	domain := registryOf(repository)
	server, stored := forRegistry(f.Auths, domain)
	// podman login can keep one for each part of a registry.
	for part := repository; strings.Contains(part, "/"); part = path.Dir(part) {
		if own, ok := f.Auths[part]; ok {
			stored = own
			break
		}
	}
	_, helper := forRegistry(f.CredHelpers, domain)
	if helper = cmp.Or(helper, f.CredsStore); helper == "" {
		return stored, nil
	}
	if domain == "docker.io" {
		server = hubServer
	}
	login, err := askHelper(ctx, helper, cmp.Or(server, domain))
	return cmp.Or(login, stored), err
}

// askHelper runs a credential helper. Its output may hold a secret, so no error quotes it.
func askHelper(ctx context.Context, name, server string) (none registry.AuthConfig, _ error) {
	ctx, cancel := context.WithTimeout(ctx, helperTimeout)
	defer cancel()
	program := "docker-credential-" + name
	cmd := exec.CommandContext(ctx, program, "get") //nolint:gosec // the operator's own file names it
	cmd.Stdin, cmd.WaitDelay = strings.NewReader(server), time.Second
	output, err := cmd.Output()
	if err != nil && bytes.Contains(output, []byte("credentials not found")) {
		return none, nil
	} else if err != nil {
		return none, fmt.Errorf("%s get: %w", program, cmp.Or(ctx.Err(), err))
	}
	var answer struct{ Username, Secret string }
	if json.Unmarshal(output, &answer) != nil {
		return none, fmt.Errorf("%s did not answer as a credential helper does", program)
	}
	if answer.Username == "<token>" {
		return registry.AuthConfig{IdentityToken: answer.Secret}, nil
	}
	return registry.AuthConfig{Username: answer.Username, Password: answer.Secret}, nil
}
