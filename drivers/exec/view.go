package exec

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/driver/process"
)

const sharedMemory = "/dev/shm"

// folder is one of the task's own, and the path at which Nomad shows it.
type folder struct{ at, source string }

func (p policy) folders() []folder {
	return []folder{
		{"/local", filepath.Join(p.task.Dir, "local")}, {"/secrets", p.task.Secrets()},
		{"/alloc", p.task.AllocDir}, {"/tmp", filepath.Join(p.task.Dir, "tmp")},
	}
}

// view implements [process.Command.View].
func (p policy) view(refusal error) (v process.View, err error) {
	if refusal != nil {
		return v, p.withoutView(refusal)
	}
	var carried []process.Bind
	for _, f := range append(p.folders(), folder{at: sharedMemory}) {
		binds, ok := p.carryInto(f.at)
		if !ok {
			continue
		}
		if carried = append(carried, binds...); f.at == sharedMemory {
			v.Scratch = append(v.Scratch, f.at)
		} else if _, err := os.Lstat(f.source); err == nil {
			v.Binds = append(v.Binds, process.Bind{Mount: driver.Mount{Source: f.source, Target: f.at, Propagation: driver.HostToTask}})
		}
	}
	for _, m := range p.task.Mounts {
		for _, m.Target = range p.namesOf(m.Target, v.Binds) {
			carried = append(carried, process.Bind{Mount: m})
		}
	}
	v.Binds = append(v.Binds, carried...)
	if root := p.secretsRoot(); root != "" {
		v.Hidden, v.Binds = []string{root}, append(p.pinAbove(root), v.Binds...)
	}
	return v, nil
}

// pinAbove mounts on itself each folder above root that the task could rename, so that it
// cannot. The engine would make a new root at the old path, which nothing hides.
func (p policy) pinAbove(root string) (binds []process.Bind) {
	canRename := func(dir string) bool {
		return slices.ContainsFunc(p.unveiled, func(g grant) bool {
			return strings.Contains(g.modes, "c") && within(filepath.Dir(dir), resolved(g.path))
		})
	}
	for dir := filepath.Dir(root); dir != filepath.Dir(dir) && canRename(dir); dir = filepath.Dir(dir) {
		binds = append(binds, process.Bind{Mount: driver.Mount{Source: dir, Target: dir, Propagation: driver.HostToTask}})
	}
	return binds
}

// secretsRoot returns the folder that holds the secrets of all tasks, if there is one.
func (p policy) secretsRoot() string {
	if p.task.SecretsDir == "" {
		return ""
	}
	return resolved(filepath.Dir(filepath.Dir(p.task.SecretsDir)))
}

// namesOf returns the paths by which the task knows a target: two, if it is in one of its own folders.
func (p policy) namesOf(target string, own []process.Bind) []string {
	if rest, ok := strings.CutPrefix(target, filepath.Join(p.task.Dir, "secrets")+"/"); ok {
		target = filepath.Join(p.task.Secrets(), rest)
	}
	for _, b := range own {
		for _, names := range [][2]string{{b.Source, b.Target}, {b.Target, b.Source}} {
			if rel, err := filepath.Rel(names[0], target); err == nil && filepath.IsLocal(rel) && rel != "." {
				return []string{target, filepath.Join(names[1], rel)}
			}
		}
	}
	return []string{target}
}

// carryInto returns the mounts that keep the paths which the task may use in sight, when a
// folder of its own covers dir. The task has every right below that folder, so only a mount's
// flags can withhold one. It fails where they cannot, and dir then stays the host's.
func (p policy) carryInto(dir string) (binds []process.Bind, ok bool) {
	covered := func(path string) bool { return within(path, dir) || within(path, resolved(dir)) }
	if socket := p.socketPath(); covered(socket) && !p.owns(socket) && p.ownsWorkloadAPI() {
		// The engine may make the link again, so its folder is mounted.
		links := filepath.Dir(socket)
		if links == dir {
			return nil, false
		}
		binds = append(binds, process.Bind{Mount: driver.Mount{Source: links, Target: links, ReadOnly: true}, NoExec: true})
	}
	for _, g := range p.unveiled {
		path := resolved(g.path)
		if p.owns(g.path) || !covered(path) && !covered(g.path) {
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			continue // the sandbox reports it
		}
		has := func(mode string) bool { return strings.Contains(g.modes, mode) }
		nested := slices.ContainsFunc(p.unveiled, func(above grant) bool {
			return above != g && (within(path, resolved(above.path)) || within(g.path, above.path))
		})
		// A read-only mount does not keep anyone from writing to a FIFO or a device.
		special := info.Mode()&(fs.ModeNamedPipe|fs.ModeDevice) != 0
		flagsSuffice := has("r") && (!info.IsDir() || has("w") == has("c")) && (!special || has("w"))
		if nested || path == resolved(dir) || covered(g.path) && path != g.path || !flagsSuffice {
			return nil, false
		}
		m := driver.Mount{Source: path, Target: path, ReadOnly: !has("w"), Propagation: driver.HostToTask}
		binds = append(binds, process.Bind{Mount: m, NoExec: !has("x")})
	}
	return binds, true
}

// withoutView says what a task will miss on a host that allows no mounts. It is fatal
// only where the task is sure to fail: an argument may be no path at all.
func (p policy) withoutView(refusal error) error {
	const remedy = "run the engine as root with the right to mount, or allow user namespaces"
	if len(p.task.Mounts) > 0 {
		return driver.Errorf(driver.ErrFatal, "a volume needs a mount namespace, which this host refuses (%w): %s", refusal, remedy)
	}
	variables := map[string]string{"/local": "NOMAD_TASK_DIR", "/secrets": "NOMAD_SECRETS_DIR", "/alloc": "NOMAD_ALLOC_DIR"}
	var warning error
	for _, f := range p.folders() {
		if variables[f.at] == "" || slices.ContainsFunc(p.unveiled, func(g grant) bool { return within(g.path, f.at) }) {
			continue
		}
		missing := fmt.Errorf("the task names %s, which needs a mount namespace, and this host refuses one (%w): write ${%s}, or %s",
			f.at, refusal, variables[f.at], remedy)
		for _, path := range []string{p.config.Command, p.config.WorkDir} {
			if within(path, f.at) && !p.owns(path) {
				return driver.Errorf(driver.ErrFatal, "%w", missing)
			}
		}
		if !within(p.task.Dir, f.at) && slices.ContainsFunc(slices.Concat(p.config.Args, p.task.Env), func(text string) bool { return mentions(text, f.at) }) {
			warning = missing
		}
	}
	return warning
}

// mentions reports whether a text holds a path that starts with dir.
func mentions(text, dir string) bool {
	return slices.ContainsFunc(strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\r\n\"'=:;,<>|&(`", r) }),
		func(word string) bool { return word == dir || strings.HasPrefix(word, dir+"/") })
}

// resolved returns a path without its links, or as it is if it leads nowhere.
func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}
