package validate

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"

	"github.com/hashicorp/hcl/v2"

	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/jobspec"
)

var ruleTwoInstallsToOnePath = jobspec.NewRule("two-installs-to-one-path", "Two installs to one path")

// installed is a file that an install block puts on the host.
type installed struct {
	path string
	at   hcl.Range
}

// installs finds the files of the host that two blocks, or two instances of one, would fight over.
func (c *checker) installs(groups []*outline.Group) {
	var files []installed
	for _, g := range groups {
		for _, t := range g.Tasks {
			if slices.ContainsFunc(t.Blocks, func(b *outline.Block) bool { return len(b.Installs) > 0 }) {
				files = append(files, installedBy(t)...)
			}
		}
	}
	writers, reported := map[string]hcl.Range{}, map[hcl.Range]bool{}
	report := func(f installed, format string, args ...any) {
		if !reported[f.at] {
			reported[f.at] = true
			c.errorf(f.at, ruleTwoInstallsToOnePath, format, args...)
		}
	}
	for _, f := range files {
		resolved := path.Join(withoutLinks(path.Dir(f.path)), path.Base(f.path))
		switch first, taken := writers[resolved]; {
		case !taken:
			writers[f.path], writers[resolved] = f.at, f.at
		case first == f.at:
			report(f, "More than one instance or block installs %s from here. Give each its own path, as with ${NOMAD_ALLOC_INDEX}.", f.path)
		default:
			report(f, "%s is also installed at %s.", f.path, line(first))
		}
	}
	for _, f := range files {
		for dir := path.Dir(f.path); dir != path.Dir(dir); dir = path.Dir(dir) {
			if outer, taken := writers[dir]; taken {
				report(f, "This needs %s to be a folder, but it is installed as a file at %s.", dir, line(outer))
			}
		}
	}
}

// withoutLinks returns where a folder is on this host, or would be made. /var/run is /run on most.
func withoutLinks(dir string) string {
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		return filepath.ToSlash(resolved)
	}
	if dir == path.Dir(dir) {
		return dir
	}
	return path.Join(withoutLinks(path.Dir(dir)), path.Base(dir))
}

// installedBy lists the files of every instance of a task.
func installedBy(t *outline.Task) (files []installed) {
	in := t.Instance
	for in.Index = 0; in.Index < t.Group.Spec.Count; in.Index++ {
		in.AllocID = fmt.Sprintf("00000000-0000-4000-8000-%012d", in.Index)
		resolved, diags := t.Loaded.Resolve(in)
		if resolved == nil || diags.HasErrors() {
			break
		}
		for _, d := range graph.Declare(resolved) {
			for _, install := range d.Installs {
				for _, file := range d.Files {
					files = append(files, installed{install.Target(file), install.PathRange})
				}
			}
		}
	}
	return files
}
