package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	mountPoint = "/sys/fs/cgroup"

	// leaf takes the processes of a delegated cgroup, which can hand out controllers only
	// while it has none.
	leaf = "main"
)

// hierarchy is the host's cgroups, and this process's place among them.
type hierarchy struct {
	root    string
	unified bool
	own     map[string]string // by controller, which is "" for version 2
}

func openHierarchy() (hierarchy, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(mountPoint, &stat); err != nil {
		return hierarchy{}, fmt.Errorf("%s: %w", mountPoint, err)
	}
	text, err := os.ReadFile("/proc/self/cgroup")
	return hierarchy{mountPoint, stat.Type == unix.CGROUP2_SUPER_MAGIC, parseMembership(string(text))}, err
}

// parseMembership reads lines of the form ID:CONTROLLERS:PATH.
func parseMembership(text string) map[string]string {
	own := map[string]string{}
	for line := range strings.Lines(text) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				own[controller] = fields[2]
			}
		}
	}
	return own
}

// parent returns the folder in which the cgroups for a controller are to be made.
func (h hierarchy) parent(named, controller string) (string, error) {
	if h.unified {
		return h.delegated(named)
	}
	// Controllers that share a hierarchy are links to it.
	dir, err := filepath.EvalSymlinks(filepath.Join(h.root, controller, h.own[controller]))
	if err != nil || !exists(filepath.Join(dir, "cgroup.procs")) {
		return "", fmt.Errorf("the engine's %s cgroup is not under %s", controller, h.root)
	}
	return dir, writable(dir)
}

func (h hierarchy) delegated(named string) (string, error) {
	own := filepath.Join(h.root, h.own[""])
	dir := own
	if named != "" {
		dir = filepath.Join(h.root, strings.TrimPrefix(filepath.Join("/", named), h.root))
	} else if !isUnit(own) && !isDelegated(own) {
		dir = filepath.Dir(own)
	}
	switch {
	case named == "" && !isDelegated(dir):
		return "", fmt.Errorf("the cgroup %s is not delegated: use the example systemd units, or systemd-run --scope -p Delegate=yes", own)
	case !exists(dir):
		return "", fmt.Errorf("there is no cgroup %s: start the unit that delegates it", dir)
	case !exists(filepath.Join(dir, "cgroup.type")):
		return "", fmt.Errorf("%s is the host's root cgroup: delegate one below it", dir)
	case dir == own && strings.HasSuffix(dir, ".service"):
		return "", fmt.Errorf("systemd could not restart the engine if tasks had cgroups in %s: delegate another, as the example units do", dir)
	}
	// To move a process takes the right to write where the two paths part.
	common := dir
	for !strings.HasPrefix(own+"/", common+"/") && common != h.root {
		common = filepath.Dir(common)
	}
	if err := writable(dir); err != nil {
		return "", err
	}
	return dir, writable(filepath.Join(common, "cgroup.procs"))
}

func isUnit(dir string) bool {
	return slices.Contains([]string{".service", ".scope", ".slice"}, filepath.Ext(dir))
}

// isDelegated looks for the mark that systemd sets from version 251 on.
func isDelegated(dir string) bool {
	return slices.ContainsFunc([]string{"user.delegate", "trusted.delegate"}, func(name string) bool {
		var value [1]byte
		n, err := unix.Getxattr(dir, name, value[:])
		return err == nil && n == 1 && value[0] == '1'
	})
}

// enable gives the cgroups below parent a controller.
func (h hierarchy) enable(parent, controller string) (err error) {
	lists := func(file string) bool { return slices.Contains(strings.Fields(read(parent, file)), controller) }
	if !h.unified {
		return nil
	}
	if !lists("cgroup.controllers") {
		return fmt.Errorf("the %s controller is not delegated to %s", controller, parent)
	}
	// The processes go first: with them there, the cpu controller would make it a threaded
	// cgroup. Each round may miss one that was forked during it.
	for round := 0; !lists("cgroup.subtree_control"); round++ {
		pids := strings.Fields(read(parent, "cgroup.procs"))
		switch {
		case round == 100:
			return fmt.Errorf("processes keep entering %s", parent)
		case len(pids) == 0:
			err = write(parent, "cgroup.subtree_control", "+"+controller)
		default:
			err = makeCgroup(filepath.Join(parent, leaf))
		}
		for i := 0; i < len(pids) && (err == nil || errors.Is(err, unix.ESRCH)); i++ {
			if pids[i] == "0" { // which would stand for this process
				return fmt.Errorf("%s has a process of another PID namespace", parent)
			}
			err = write(filepath.Join(parent, leaf), "cgroup.procs", pids[i])
		}
		if err != nil && !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.EBUSY) {
			return err
		}
	}
	return nil
}

// makeCgroup makes one that a task of any user can read its limits in, as runtimes do.
func makeCgroup(dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chmod(dir, 0o755)
}

func writable(path string) error {
	if err := unix.Access(path, unix.W_OK); err != nil {
		return fmt.Errorf("%s is not delegated to this user: %w", path, err)
	}
	return nil
}

func exists(path string) bool { return unix.Access(path, unix.F_OK) == nil }

// read returns "" for a file that cannot be read.
func read(dir, file string) string {
	text, _ := os.ReadFile(filepath.Join(dir, file))
	return strings.TrimSpace(string(text))
}

func write(dir, file, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
