package docker

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/plugins/driver"
)

// securityOptions gives each seccomp file in the form that the daemon takes: Docker
// wants the profile itself, and Podman its path.
func (d *docker) securityOptions(ctx context.Context, spec driver.Task, options []string) ([]string, error) {
	options = slices.Clone(options)
	for i, option := range options {
		file, ok := strings.CutPrefix(option, "seccomp=")
		if !ok {
			file, ok = strings.CutPrefix(option, "seccomp:")
		}
		if !ok || file == "unconfined" || file == "builtin" || strings.HasPrefix(strings.TrimSpace(file), "{") {
			continue
		}
		path := absolute(spec, file)
		text, err := readFile(spec, path)
		if err != nil {
			return nil, driver.Errorf(driver.ErrFatal, "security_opt: entry %d: read the seccomp profile: %w", i+1, withoutPath(err))
		}
		var profile bytes.Buffer
		if json.Compact(&profile, text) != nil { // its error may quote the file
			return nil, driver.Errorf(driver.ErrFatal, "security_opt: entry %d: the seccomp profile is not JSON", i+1)
		}
		podman, err := d.isPodman(ctx)
		if err != nil {
			return nil, err
		}
		if options[i] = "seccomp=" + profile.String(); podman {
			options[i] = "seccomp=" + path
		}
	}
	return options, nil
}
