package unpack

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/jobspec"
)

// Exists reports whether a [Builder] has finished a folder.
func Exists(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, listName))
	return err == nil
}

// Select returns what an artifact takes from a finished folder, sorted, at the paths that the task is to have it.
func Select(dir string, a *jobspec.Artifact) ([]taskdir.Entry, error) {
	entries, err := taskdir.LoadEntries(filepath.Join(dir, listName))
	if err != nil || len(entries) == 0 {
		return nil, taskdir.ErrSourceLost
	}
	if a.Subpath != "" && a.Subpath != "." {
		if entries, err = below(entries, a.Subpath); err != nil {
			return nil, err
		}
	}
	if a.AsFile {
		entries = slices.DeleteFunc(entries, func(e taskdir.Entry) bool { return e.Mode.IsDir() })
		if len(entries) != 1 || !entries[0].Mode.IsRegular() {
			return nil, fmt.Errorf(`mode = "file" needs one file, and it has %d entries; leave mode out, or end the source in //NAME to pick one`, len(entries))
		}
		entries[0].Path = "."
	} else if !a.Download.IsTree() {
		entries[0].Path = a.Filename
	}
	if err := CheckLinks(entries); err != nil {
		return nil, err
	}
	if !a.AsFile {
		entries = slices.Insert(entries, 0, taskdir.Entry{Path: ".", Mode: fs.ModeDir | 0o755})
	}
	for i := range entries {
		e := &entries[i]
		if e.Path, e.Chown = path.Join(a.Destination, e.Path), a.Chown; !e.Mode.IsRegular() {
			continue
		}
		if e.From = filepath.Join(dir, e.Content); e.Path == a.Command || e.Path == "local/"+a.Command {
			e.Mode |= 0o555
		}
	}
	return entries, nil
}

// below returns what is in the one folder that a pattern matches, or the one file.
func below(entries []taskdir.Entry, pattern string) ([]taskdir.Entry, error) {
	var matches []taskdir.Entry
	for _, e := range entries {
		if ok, _ := path.Match(pattern, e.Path); ok || e.Path == pattern {
			matches = append(matches, e)
		}
	}
	switch {
	case len(matches) == 0:
		return nil, fmt.Errorf("it has no %q", pattern)
	case len(matches) > 1:
		return nil, fmt.Errorf("%q must match one entry, and matches %.200q and %.200q", pattern, matches[0].Path, matches[1].Path)
	case !matches[0].Mode.IsDir():
		matches[0].Path = path.Base(matches[0].Path)
		return matches, nil
	}
	var inside []taskdir.Entry
	for _, e := range entries {
		if rest, ok := strings.CutPrefix(e.Path, matches[0].Path+"/"); ok {
			e.Path = rest
			inside = append(inside, e)
		}
	}
	return inside, nil
}

// CheckLinks returns an error for a link that leads above the top of the entries.
func CheckLinks(entries []taskdir.Entry) error {
	links := map[string]string{}
	for _, e := range entries {
		if e.Mode&fs.ModeSymlink != 0 {
			links[e.Path] = e.Content
		}
	}
	// A crafted set of long links could take hours to follow.
	steps := 20 * MaxEntries
	for _, e := range entries {
		if e.Mode&fs.ModeSymlink == 0 {
			continue
		}
		if _, err := follow(e.Path, func(name string) string { return links[name] }, &steps); err != nil {
			return event.BadArchive.Wrap(fmt.Errorf("its link %.200q %w", e.Path, err))
		}
	}
	return nil
}

// Follow returns the path that name leads to, as the kernel would find it. Target returns that of a link, or "".
func Follow(name string, target func(string) string) (string, error) {
	return follow(name, target, new(MaxEntries))
}

func follow(name string, target func(string) string, steps *int) (string, error) {
	const maxLinks = 40 // as in Linux
	at, todo := ".", strings.Split(name, "/")
	for links := 0; len(todo) > 0; {
		next := path.Join(at, todo[0])
		link := target(next)
		if *steps--; link != "" {
			links++
		}
		switch todo = todo[1:]; {
		case next == ".." || path.IsAbs(link):
			return "", errors.New("leads outside the destination")
		case links > maxLinks || *steps < 0:
			return "", errors.New("leads through too many links")
		case link != "":
			todo = append(strings.Split(link, "/"), todo...)
		default:
			at = next
		}
	}
	return at, nil
}
