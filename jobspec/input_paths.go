package jobspec

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

const (
	allocDir     = "../alloc"
	maxPathBytes = 1024
)

// Paths that the engine writes, such as Destination, are clean, slash-separated
// and relative to the task directory. They start with "../alloc/" or stay
// inside. Paths that it reads, such as NamesFile, are absolute or relative.

// write is a path that a block writes.
type write struct {
	path   string
	folder bool // the block owns all that is under the path
	by     string
	at     hcl.Range
	task   *Task
}

var (
	ruleInvalidDestination    = NewRule("invalid-destination", "Invalid destination")
	ruleTwoBlocksWriteOnePath = NewRule("two-blocks-write-one-path", "Two blocks write one path")
)

// destination reads a path to write, and records it. As in Nomad, an absolute
// one is taken from the task directory.
func (d *decoder) destination(n *node, name, fallback string) string {
	written := d.text(n, name, forPaths)
	if written == "" {
		if a := n.attr(name); a != nil && a.runtime && d.instance != nil && d.errors == 0 {
			d.errorf(a.rng, ruleInvalidDestination, "%s is empty for this instance.", name)
		}
		if fallback != "" && !n.has(name) {
			d.writesFile(n, fallback)
		}
		return fallback
	}
	clean := path.Clean("./" + written)
	if problem := destinationProblem(written, clean); problem != "" {
		d.errorf(n.at(name), ruleInvalidDestination, "%q %s.", written, problem)
		return ""
	}
	if !n.attr(name).runtime && strings.Contains(written, "${NOMAD_") {
		d.warnf(n.at(name), RuleUnknownRuntimeVariable, `With "$${" the variable's name itself becomes part of the path, where Nomad would fill it in. Write "${".`)
	}
	d.checkAbsoluteDestination(n, name, written, clean)
	d.writes = append(d.writes, write{path: clean, by: n.name, at: n.at(name)})
	return clean
}

func isTaskFolder(clean string) bool {
	return slices.Contains([]string{".", "local", "secrets", "tmp", allocDir, allocDir + "/data", allocDir + "/logs", allocDir + "/tmp"}, clean)
}

func destinationProblem(written, clean string) string {
	switch {
	case isTaskFolder(clean):
		return "is a folder, and a file is needed"
	case (clean == ".." || strings.HasPrefix(clean, "../")) && !isShared(clean):
		return "is outside the task's directory and ../alloc"
	case strings.HasSuffix(written, "/"):
		return "ends in a slash, and a file is needed"
	case strings.Contains(clean, "\x00"):
		return "holds a NUL character"
	case len(clean) > maxPathBytes:
		return fmt.Sprintf("is longer than %d bytes", maxPathBytes)
	}
	for element := range strings.SplitSeq(clean, "/") {
		if len(element) > 255 {
			return "has a part that is longer than 255 bytes"
		}
	}
	return ""
}

func isShared(clean string) bool { return strings.HasPrefix(clean, allocDir+"/") }

// readPath cleans a path to read.
func readPath(written string) string {
	if written == "" {
		return ""
	}
	return path.Clean(written)
}

// checkWrites reports the writes that cannot both be made: to one path, or one
// under the other. With acrossTasks it looks only at pairs from different tasks.
func checkWrites(r *report, writes []write, acrossTasks bool) {
	if len(writes) < 2 {
		return
	}
	conflict := func(a, b *write) bool { return b != nil && (!acrossTasks || a.task != b.task) }
	owners := make(map[string]*write, len(writes))
	for i := range writes {
		w := &writes[i]
		if first := owners[w.path]; first == nil {
			owners[w.path] = w
		} else if conflict(w, first) {
			r.errorf(w.at, ruleTwoBlocksWriteOnePath, "%s is also written by the %s at %s.", w.path, first.by, place(first.at))
		}
	}
	for i := range writes {
		w := &writes[i]
		for dir := path.Dir(w.path); dir != "." && dir != ".."; dir = path.Dir(dir) {
			switch outer := owners[dir]; {
			case !conflict(w, outer):
			case outer.folder:
				r.errorf(w.at, ruleTwoBlocksWriteOnePath, "%s is inside %s, the folder of the %s at %s.", w.path, dir, outer.by, place(outer.at))
			default:
				r.errorf(w.at, ruleTwoBlocksWriteOnePath, "%s needs %s to be a folder, but the %s at %s writes it as a file.", w.path, dir, outer.by, place(outer.at))
			}
		}
	}
}

// checkSharedWrites checks what the tasks of a group write to ../alloc.
func checkSharedWrites(r *report, tasks []*Task, writesOf func(*Task) []write) {
	var shared []write
	for _, t := range tasks {
		for _, w := range writesOf(t) {
			if isShared(w.path) {
				w.task = t
				shared = append(shared, w)
			}
		}
	}
	checkWrites(r, shared, true)
}

// writesFile records a file that a block writes at a path of its own choosing.
func (d *decoder) writesFile(n *node, path string) {
	d.writes = append(d.writes, write{path: path, by: n.name, at: n.rng})
}

// writesFolder records a folder in which only one block may write.
func (d *decoder) writesFolder(n *node, path string) {
	d.writes = append(d.writes, write{path: path, by: n.name, at: n.rng, folder: true})
}

// checkSharedWrites checks the group again if this instance writes to a path in
// ../alloc that was not known on loading.
func (d *decoder) checkSharedWrites() {
	known := make(map[string]bool, len(d.source.claims.writes))
	for _, w := range d.source.claims.writes {
		known[w.path] = true
	}
	if !slices.ContainsFunc(d.writes, func(w write) bool { return isShared(w.path) && !known[w.path] }) {
		return
	}
	checkSharedWrites(d.report, d.source.group.Tasks, func(t *Task) []write {
		switch {
		case t.source == d.source:
			return d.writes
		case !t.source.runtimeInputs:
			return t.source.claims.writes
		}
		sibling := t.source.decoder(d.instance, new(report))
		sibling.inputs(new(Task))
		return sibling.writes
	})
}
