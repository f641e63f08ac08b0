package host

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

const filePrefix = "reconcile-driver-"

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]*$`)

// program is the executable behind a driver's name.
type program struct {
	path string
	argv []string

	// build changes when the executable does.
	build string
}

func (h *Host) program(name string) (program, error) {
	if b, ok := h.builtin(name); ok {
		return builtinProgram(b)
	}
	if h.config.PluginDir == "" || !validName.MatchString(name) {
		return program{}, fmt.Errorf("%w: %q", ErrNotFound, name)
	}
	path, err := filepath.Abs(filepath.Join(h.config.PluginDir, filePrefix+name+exeSuffix()))
	if err != nil {
		return program{}, err
	}
	if _, err := os.Lstat(path); os.IsNotExist(err) {
		return program{}, fmt.Errorf("%w: there is no %s", ErrNotFound, path)
	}
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return program{}, err
	}
	info, err := os.Stat(target)
	if err != nil {
		return program{}, err
	}
	if !info.Mode().IsRegular() {
		return program{}, fmt.Errorf("%s is not a file", path)
	}
	if err := checkTrusted(path, target, info); err != nil {
		return program{}, fmt.Errorf("refusing to run %s: %w", path, err)
	}
	return program{path: path, argv: []string{path}, build: buildOf(info)}, nil
}

func builtinProgram(b Builtin) (program, error) {
	if len(b.Command) == 0 {
		return program{}, fmt.Errorf("built-in driver %s has no command", b.Info.Name)
	}
	path, err := exec.LookPath(b.Command[0])
	if err != nil {
		return program{}, err
	}
	// The driver runs in another folder.
	if path, err = filepath.Abs(path); err != nil {
		return program{}, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return program{}, err
	}
	return program{path: path, argv: b.Command, build: buildOf(info)}, nil
}

func buildOf(info os.FileInfo) string {
	return fmt.Sprintf("%d-%d", info.Size(), info.ModTime().UnixNano())
}

func exeSuffix() string {
	if runtime.GOOS == "windows" {
		return ".exe"
	}
	return ""
}

// withheld are the prefixes of the variables that are the engine's alone: its
// credentials, its jobs' variables, and its ties to systemd and go-plugin.
var withheld = []string{
	"VAULT_", "CONSUL_", "NOMAD_", "ETCD",
	"NOTIFY_SOCKET=", "WATCHDOG_", "LISTEN_", "CREDENTIALS_DIRECTORY=",
	"PLUGIN_", "PWD=",
}

func driverEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc(withheld, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
}
