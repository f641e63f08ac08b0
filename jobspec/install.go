package jobspec

import (
	"io/fs"
	"path"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// Install is an install block, which keeps a copy of an input at a path of the host.
type Install struct {
	// Path is clean and absolute: a folder for a certificate, and otherwise a file.
	Path string

	// What is not stated stays as the file that is replaced has it.
	User, Group string
	Perms       fs.FileMode
	PermsStated bool

	PathRange hcl.Range
}

var installBlocks = nested{"install*", &blockSchema{args: "+path user:name group:name perms:name", public: "path"}}

var (
	ruleInvalidInstall      = NewRule("invalid-install", "Invalid install")
	ruleAbsoluteDestination = NewRule("absolute-destination", "Destination is not on the host")
)

// installs reads the install blocks of an input, whose files make a folder or are one.
func (d *decoder) installs(n *node, folder bool) (all []Install) {
	for b := range n.all("install") {
		written := d.text(b, "path", forInputs)
		in := Install{
			Path: path.Clean(written), User: b.word("user", ""), Group: b.word("group", ""),
			Perms: d.perms(b), PermsStated: b.has("perms"), PathRange: b.at("path"),
		}
		if strings.Contains(in.User, ":") {
			d.errorf(b.at("user"), ruleInvalidInstall, "user is a name or a number. Put the group in group.")
		}
		if !b.attr("path").usable() {
			continue
		}
		if problem := installProblem(written, folder); problem != "" && !d.pending(b, "path", written) {
			d.errorf(in.PathRange, ruleInvalidInstall, "%q %s.", written, problem)
			continue
		}
		all = append(all, in)
	}
	return all
}

func installProblem(written string, folder bool) string {
	switch clean := path.Clean(written); {
	case !path.IsAbs(clean):
		return "is not an absolute path"
	case clean == "/":
		return "is the root of the file system"
	case folder:
		return destinationProblem(clean, clean)
	default:
		return destinationProblem(written, clean)
	}
}

// checkAbsoluteDestination warns of a path that looks like one of the host. Jobs for
// containers write /local and /secrets, and mean the task's.
func (d *decoder) checkAbsoluteDestination(n *node, name, written, clean string) {
	top, _, _ := strings.Cut(clean, "/")
	if path.IsAbs(written) && top != "local" && top != "secrets" && n.block("install") == nil {
		d.warnf(n.at(name), ruleAbsoluteDestination,
			"%s is taken from the task's directory. To put the file at that path of the host, add install { path = %q } and run with --allow-write.", name, written)
	}
}
