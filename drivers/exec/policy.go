package exec

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/plugins/driver"
)

// policy is what one task may reach, besides the system's own files.
type policy struct {
	task     driver.Task
	config   config
	unveiled []grant

	// workloadAPI is the address of the task's SPIFFE socket, if it has one.
	workloadAPI string
}

// own returns the task's directories.
func (p policy) own() []string {
	dirs := []string{p.task.Dir, p.task.AllocDir}
	if p.task.SecretsDir != "" {
		dirs = append(dirs, p.task.SecretsDir)
	}
	return dirs
}

// owns reports whether a path, by its name alone, is in the task's directories.
func (p policy) owns(path string) bool {
	return slices.ContainsFunc(p.own(), func(dir string) bool { return within(path, dir) })
}

func (p policy) socketPath() string { return strings.TrimPrefix(p.workloadAPI, "unix://") }

// ownsWorkloadAPI reports whether that socket is in the task's directories, where a spiffe block puts it.
func (p policy) ownsWorkloadAPI() bool {
	socket, err := filepath.EvalSymlinks(p.socketPath())
	return err == nil && slices.ContainsFunc(p.own(), func(dir string) bool { return within(socket, resolved(dir)) })
}

// grant opens a file, or a folder and all below it. Its modes are r to read, w to
// write, x to execute, and c to create and remove.
type grant struct {
	modes, path string
}

func parseUnveil(entries []string) ([]grant, error) {
	var grants []grant
	for i, entry := range entries {
		modes, path, _ := strings.Cut(entry, ":")
		if modes == "" || strings.Trim(modes, "rwxc") != "" || !filepath.IsAbs(path) {
			return nil, driver.BadOption("unveil",
				`entry %d: want some of the letters rwxc, a colon and an absolute path, as in "r:/srv/www"`, i+1)
		}
		grants = append(grants, grant{modes: modes, path: filepath.Clean(path)})
	}
	return grants, nil
}

// within reports whether path is dir or lies below it, by their names alone.
func within(path, dir string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}
