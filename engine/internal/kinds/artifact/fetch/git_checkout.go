package fetch

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/kinds/artifact/unpack"
	"github.com/reconcile/reconcile/jobspec"
)

// submodule is where a commit has one, and which commit of its own that is at.
type submodule struct{ path, commit string }

// checkOut fills a clone and its submodules, and returns the commit. A repository of a few
// kilobytes can name a billion files, and git lists them all in memory before it writes one,
// so each commit is measured first.
func (g *git) checkOut(ctx context.Context, dir, ref string) (commit string, err error) {
	names := []string{"refs/heads/" + ref, ref, "refs/remotes/origin/" + ref} // in the order of git checkout
	pinned := jobspec.Download{Ref: ref}.Pinned()
	if pinned || ref == "HEAD" {
		names = []string{ref}
	}
	for _, name := range names {
		if commit, err = g.run(ctx, dir, "rev-parse", "--verify", "--quiet", name+"^{commit}"); err == nil {
			break
		} else if ctx.Err() != nil {
			return "", err
		}
	}
	if commit = strings.TrimSpace(commit); err != nil {
		return "", fmt.Errorf("the repository has no branch, tag or commit %.200q", ref)
	}
	if pinned {
		ref += "^{commit}" // git checkout would prefer a branch to which the server has given this name
	}
	modules, err := g.measure(ctx, dir, commit)
	if err == nil {
		_, err = g.run(ctx, dir, "checkout", "--progress", "--force", ref, "--")
	}
	if err == nil && len(modules) > 0 {
		err = g.checkOutSubmodules(ctx, dir, modules)
	}
	return commit, err
}

// measure adds a commit's files to those that are held against the limits.
func (g *git) measure(ctx context.Context, dir, commit string) (modules []submodule, err error) {
	err = g.scan(ctx, dir, func(item string) error {
		about, path, _ := strings.Cut(item, "\t")
		fields := strings.Fields(about) // mode, type, name and size
		if len(fields) != 4 {
			return fmt.Errorf("git: cannot read %.200q", item)
		}
		if fields[1] == "commit" {
			modules = append(modules, submodule{path, fields[2]})
		}
		size, _ := strconv.ParseInt(fields[3], 10, 64) // "-" for a folder
		if g.count++; g.count > unpack.MaxEntries {
			return unpack.TooMany()
		} else if size > g.MaxSize-g.size {
			return unpack.TooLarge(g.MaxSize)
		}
		g.size += size
		return unpack.CheckName(path)
	}, "ls-tree", "-r", "-t", "-l", "-z", commit)
	return modules, err
}

func (g *git) checkOutSubmodules(ctx context.Context, dir string, modules []submodule) error {
	if _, err := os.Lstat(filepath.Join(dir, ".gitmodules")); err != nil {
		return nil
	}
	if _, err := g.run(ctx, dir, "submodule", "init"); err != nil {
		return err
	}
	var names, skipped []string
	err := g.scan(ctx, dir, func(item string) error {
		key, value, _ := strings.Cut(item, "\n")
		if name, ok := strings.CutSuffix(key, ".url"); ok && strings.HasPrefix(key, "submodule.") {
			names = append(names, name)
		} else if name, ok := strings.CutSuffix(key, ".update"); ok && value == "none" {
			skipped = append(skipped, name)
		}
		return nil
	}, "config", "--local", "--list", "-z")
	if err != nil {
		return err
	}
	// With a command in place of its checkout, git only clones each one.
	cloner, args := *g, []string(nil)
	cloner.env = append(slices.Clip(g.env), "RECONCILE_GIT_UPDATE=!true")
	for _, name := range names {
		if !slices.Contains(skipped, name) {
			args = append(args, "--config-env="+name+".update=RECONCILE_GIT_UPDATE")
		}
	}
	if _, err := cloner.run(ctx, dir, append(args, "submodule", "update", "--progress")...); err != nil {
		return err
	}
	top, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	for _, m := range modules {
		inner := filepath.Join(top, m.path)
		if reached, err := filepath.EvalSymlinks(filepath.Join(inner, ".git")); err != nil {
			continue // it is not to be cloned
		} else if filepath.Dir(reached) != inner {
			return fmt.Errorf("the submodule %.200q is behind a link", m.path)
		}
		if _, err := g.checkOut(ctx, inner, m.commit); err != nil {
			return fmt.Errorf("the submodule %.200q: %w", m.path, err)
		}
	}
	return nil
}
