package docker

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/registry"

	"github.com/reconcile/reconcile/plugins/driver"
)

// credentials gives the task's credentials for a registry as the API takes them,
// or "" if it has none. They go to no registry but the one they are meant for.
func (c *config) credentials(spec driver.Task, domain string) (string, error) {
	if a := c.Auth; a != nil && a.Username+a.Password != "" && registryOf(cmp.Or(a.ServerAddress, domain)) == domain {
		return authconfig.Encode(registry.AuthConfig{Username: a.Username, Password: a.Password, ServerAddress: domain})
	}
	for _, path := range spec.RegistryAuth {
		entries, err := readAuthFile(spec, path)
		if err != nil {
			return "", driver.Errorf(driver.ErrRetry, "read registry credentials from %s: %w", path, err)
		}
		if server, entry := forRegistry(entries, domain); server != "" {
			entry.ServerAddress = domain
			return authconfig.Encode(entry)
		}
	}
	return "", nil
}

// withoutCredentials hides what a registry's answer repeats of them.
func withoutCredentials(err error, credentials string) error {
	auth, _ := authconfig.Decode(credentials) // it is never nil
	text := err.Error()
	basic := base64.StdEncoding.EncodeToString([]byte(auth.Username + ":" + auth.Password))
	for _, secret := range []string{credentials, basic, auth.Password, auth.IdentityToken, auth.RegistryToken} {
		if quoted := strconv.Quote(secret); secret != "" {
			text = strings.NewReplacer(secret, "[hidden]", quoted[1:len(quoted)-1], "[hidden]").Replace(text)
		}
	}
	return errors.New(text)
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

// authFile is a Docker config.json.
type authFile struct {
	Auths       map[string]registry.AuthConfig `json:"auths"`
	CredHelpers map[string]string              `json:"credHelpers"`
	CredsStore  string                         `json:"credsStore"`
}

func readAuthFile(spec driver.Task, path string) (map[string]registry.AuthConfig, error) {
	text, err := readFile(spec, path)
	if err != nil {
		return nil, err
	}
	content, err := parseAuthFile(text)
	return content.Auths, err
}

func parseAuthFile(text []byte) (content authFile, _ error) {
	errMalformed := errors.New("it is not a Docker config.json") // a parser's error may quote it
	if json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), &content) != nil {
		return authFile{}, errMalformed
	}
	for server, entry := range content.Auths {
		if entry.Auth == "" {
			continue
		}
		pair, err := base64.StdEncoding.DecodeString(entry.Auth)
		if err != nil {
			return authFile{}, errMalformed
		}
		entry.Username, entry.Password, _ = strings.Cut(string(pair), ":")
		entry.Auth = ""
		content.Auths[server] = entry
	}
	return content, nil
}

// forRegistry returns the entry that is meant for a registry, and its key.
func forRegistry[T any](entries map[string]T, domain string) (server string, entry T) {
	for _, server := range slices.Sorted(maps.Keys(entries)) {
		if registryOf(server) == domain {
			return server, entries[server]
		}
	}
	return "", entry
}
