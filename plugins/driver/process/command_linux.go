package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/reconcile/reconcile/plugins/account"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/proc"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

func fatalf(format string, args ...any) error { return driver.Errorf(driver.ErrFatal, format, args...) }

// role is what a process is to its task.
type role int

const (
	mainProcess role = iota
	helper           // a script, or a command given to Run
)

// prepare works out how to run argv, but for its mounts and the place of its program.
func prepare(spec driver.Task, command Command, argv []string) (*program, error) {
	p := &program{argv: argv, env: mergeEnv(spec.Env, command.Env), dir: command.Dir, userName: spec.User}
	if !filepath.IsAbs(p.dir) {
		p.dir = below(spec.Dir, p.dir)
	}
	if slices.ContainsFunc(slices.Concat(argv, []string{p.dir}), hasNUL) {
		return nil, fatalf("the command, an argument or the working directory holds a NUL byte")
	}
	if i := slices.IndexFunc(p.env, hasNUL); i >= 0 {
		name, _, _ := strings.Cut(p.env[i], "=")
		return nil, fatalf("the variable %q holds a NUL byte", name)
	}
	var err error
	p.user, err = lookUser(spec.User)
	return p, err
}

// prepareAlone is all that a process needs which joins no running task.
func (s *supervisor) prepareAlone(spec driver.Task, command Command, argv []string, r role) (*program, error) {
	p, err := prepare(spec, command, argv)
	if err == nil {
		err = s.arrange(p, spec, command)
	}
	if err == nil {
		p.path, err = p.lookPath(spec.Dir, r)
	}
	return p, err
}

// stat is [os.Stat] as the process will call it.
func (p *program) stat(path string) (fs.FileInfo, error) {
	switch {
	case p.beside != nil:
		return statInside(p.beside, path)
	case p.layout != nil:
		return p.mounts.stat(path)
	}
	return os.Stat(path)
}

func (p *program) confineAndSpawn(s *supervisor, command Command, launch Launch) (*proc.Handle, error) {
	launch.StateDir, launch.Layout = s.dir, p.layout
	if command.Confine != nil {
		if launch.UID = os.Geteuid(); p.user != nil {
			launch.UID = int(p.user.Uid)
		}
		sandbox, err := command.Confine(launch)
		if err != nil {
			return nil, err
		}
		if sandbox.Ruleset != nil {
			defer sandbox.Ruleset.Close()
		}
		p.sandbox = &sandbox
	}
	return p.spawn(s.fds)
}

// below joins without cleaning. An error then holds a name from the job just as it
// was given, which is how the engine knows a secret in it.
func below(dir, name string) string {
	if dir == "" || name == "" {
		return dir + name
	}
	return strings.TrimSuffix(dir, "/") + "/" + name
}

// within reports whether path is dir or lies below it, by their names alone.
func within(path, dir string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}

func hasNUL(s string) bool { return strings.IndexByte(s, 0) >= 0 }

// mergeEnv keeps the last entry of each name, as programs disagree on which counts.
func mergeEnv(lists ...[]string) []string {
	var env []string
	index := make(map[string]int)
	for _, entry := range slices.Concat(lists...) {
		name, _, _ := strings.Cut(entry, "=")
		if i, ok := index[name]; ok {
			env[i] = entry
		} else {
			index[name] = len(env)
			env = append(env, entry)
		}
	}
	return env
}

// lookPath looks among the task's own files first for its main process, and last
// for a helper. So a task cannot stand in for the kill or nginx that a job names.
func (p *program) lookPath(taskDir string, r role) (string, error) {
	name, workDir := p.argv[0], p.dir
	if name == "" {
		return "", fatalf("the command is empty")
	}
	own, where := []string{filepath.Join(taskDir, "local"), taskDir}, " in the task's local/, its directory or "
	var others []string
	switch {
	case filepath.IsAbs(name):
		own, where = []string{""}, ""
	case strings.Contains(name, "/"):
		others, where = []string{workDir}, where+"its working directory"
	default:
		others, where = searchPath(p.env, workDir), where+"its PATH"
	}
	dirs := slices.Concat(own, others)
	if r == helper {
		dirs = slices.Concat(others, own)
	}

	var nearest error
	for _, dir := range dirs {
		candidate := below(dir, name)
		info, err := p.stat(candidate)
		switch {
		case err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0:
			return candidate, nil
		case nearest != nil:
		case err == nil:
			nearest = fatalf("command %s is not an executable file", candidate)
		case errors.Is(err, fs.ErrPermission) && dir == "":
			nearest = fatalf("command %q: permission denied", name)
		}
	}
	if nearest != nil {
		return "", nearest
	}
	if closed := p.obstacle(name); filepath.IsAbs(name) && closed != "" {
		where += fmt.Sprintf(" (the folder %s is closed to user %q)", closed, p.userName)
	} else if _, err := os.Stat(name); err == nil && filepath.IsAbs(name) {
		where += " in the task's view: it lies outside the sandbox"
	} else if strings.Contains(name, " ") {
		where += "; its arguments belong in args"
	}
	return "", fatalf("command %q was not found%s", name, where)
}

func searchPath(env []string, workDir string) []string {
	search := defaultPath
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			search = value
		}
	}
	dirs := filepath.SplitList(search)
	for i, dir := range dirs {
		if !filepath.IsAbs(dir) {
			dirs[i] = below(workDir, dir)
		}
	}
	return dirs
}

// lookUser returns nil if there is nothing to change.
func lookUser(spec string) (*syscall.Credential, error) {
	if spec == "" {
		return nil, nil
	}
	a, err := account.Lookup(spec)
	switch {
	case errors.Is(err, account.ErrInvalid):
		return nil, fatalf("%w", err)
	case err != nil:
		return nil, err
	case a.UID == os.Geteuid() && (!a.GroupStated || a.GID == os.Getegid()):
		return nil, nil
	case a.GID < 0:
		a.GID = a.UID
	}
	cred := &syscall.Credential{Uid: uint32(a.UID), Gid: uint32(a.GID)}
	for _, gid := range a.Groups() {
		cred.Groups = append(cred.Groups, uint32(gid))
	}
	return cred, nil
}
