package jobspec

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/docker/go-units"
	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"golang.org/x/net/http/httpguts"
)

const defaultArtifactSize = 10 << 30

// Artifact is an artifact block.
type Artifact struct {
	// Source and Options are as they were written, and may hold a password.
	Source  string
	Options map[string]string

	// Written tells the block from any other, and is the same in all instances. It may not be shown.
	Written string

	// Download is what Source and Options ask for. Its URL is empty while they use
	// a variable that has no value.
	Download Download

	// Subpath is the part of an archive or a repository that is wanted. It may be a pattern.
	Subpath string

	// Destination is a folder, unless AsFile is set. It may be ".".
	Destination string
	AsFile      bool

	// Filename is the name that a lone file gets in a folder.
	Filename string

	Chown bool

	// UsesSecrets says that it may be complete only once Instance.Env has the values of the task's secret blocks.
	UsesSecrets bool

	// Command is the task's, as a clean path from its directory or from local/.
	Command string

	Range hcl.Range
}

var artifactSchema = &blockSchema{
	args:   "+source destination mode:any|file|dir chown:bool insecure:bool max_size:fixed",
	public: "destination",
	blocks: []nested{{"headers", stringsSchema}, {"options", stringsSchema}},
}

func init() {
	registerInput(inputBlock[Artifact]{name: "artifact", schema: artifactSchema, repeats: true, decode: (*decoder).artifact})
}

// Covers reports whether a clean task-relative path is one that the artifact may write.
func (a *Artifact) Covers(rel string) bool {
	switch {
	case a.AsFile:
		return rel == a.Destination
	case a.Download.URL != "" && !a.Download.IsTree():
		return rel == path.Join(a.Destination, a.Filename)
	case a.Destination == ".":
		return !path.IsAbs(rel) && !strings.HasPrefix(rel, "../")
	}
	return strings.HasPrefix(rel, a.Destination+"/")
}

// HideAllBut adds to the download's Secrets: the given ones, and each part of its address that a public text lacks.
func (a *Artifact) HideAllBut(public string, secrets ...string) {
	host, path, _ := strings.Cut(a.Download.hostAndPath(), "/")
	secrets = slices.Concat(secrets, a.Download.Secrets)
	for _, part := range []string{host, path, a.Filename, a.Subpath} {
		if !strings.Contains(public, part) {
			secrets = append(secrets, part)
		}
	}
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a, b)) })
	a.Download.Secrets = secrets
}

func (d *decoder) artifact(n *node) *Artifact {
	usesSecrets := n.runtime && d.source.hasSecrets()
	quiet := usesSecrets && d.instance != nil && d.instance.Env != nil
	if quiet {
		// A secret that makes no valid request must neither be quoted, nor keep the task from a restart.
		d = d.source.decoder(d.instance, new(report))
	}
	a := d.artifactBlock(n)
	if a.UsesSecrets = usesSecrets; quiet && d.errors > 0 {
		a.Download = Download{}
	}
	return a
}

func (d *decoder) artifactBlock(n *node) *Artifact {
	mode := n.word("mode", "any")
	a := &Artifact{Source: d.text(n, "source", forArtifacts), AsFile: mode == "file", Chown: n.flag("chown", false), Range: n.rng}
	a.Written, a.Command = asLoaded(n.attr("source")), d.artifactCommand()
	source := n.attr("source")
	pending := lacksValue(source, a.Source)
	if options := n.block("options"); options != nil {
		a.Options = d.artifactEntries(options)
		for _, option := range options.attrs {
			a.Written += fmt.Sprintf(" %s=%q", option.name, asLoaded(option))
			pending = pending || lacksValue(option, a.Options[option.name]) && (d.instance == nil || a.Options[option.name] != "")
		}
	}
	if source != nil && !source.failed() {
		d.artifactSource(n, a, pending)
	}
	if source != nil && source.sensitive {
		public, _, _ := d.source.textWith(source, nil)
		a.HideAllBut(public)
	}
	a.Download.Insecure, a.Download.MaxSize = n.flag("insecure", false), d.artifactSize(n)
	a.Download.Headers = d.artifactHeaders(n.block("headers"), a.Download.Git)
	if mode == "dir" && a.Download.URL != "" && !a.Download.IsTree() {
		d.errorf(n.at("mode"), ruleInvalidValue, `mode = "dir" needs an archive or a Git repository, and this source is one file. Name its format with the archive option, or leave mode out.`)
	}
	a.Destination = d.artifactDestination(n, a)
	return a
}

// asLoaded returns an argument's text, with its run-time variables as they were typed.
func asLoaded(a *attr) string {
	if a == nil || !a.value.IsKnown() || a.value.IsNull() || a.value.Type() != cty.String {
		return ""
	}
	return a.value.AsString()
}

func lacksValue(a *attr, text string) bool {
	return a != nil && a.runtime && (text == "" || strings.Contains(text, "${"))
}

// artifactCommand reports nothing, as config is checked by its own rules.
func (d *decoder) artifactCommand() string {
	config := d.source.node.block("config")
	if config == nil {
		return ""
	}
	v, ok := d.source.decoder(d.instance, new(report)).value(config.attr("command"), forPaths)
	if !ok || v.Type() != cty.String {
		return ""
	}
	if rest, shared := strings.CutPrefix(v.AsString(), "/alloc/"); shared {
		return path.Join(allocDir, rest)
	}
	return path.Clean("./" + v.AsString())
}

func (d *decoder) artifactEntries(n *node) map[string]string {
	all := map[string]string{}
	for _, a := range n.attrs {
		if v, ok := d.value(a, forArtifacts); ok {
			all[a.name] = v.AsString()
		}
	}
	return all
}

// artifactSource neither quotes the source nor points at its line, which may hold a password.
// Of a pending source it checks only what no variable can change.
func (d *decoder) artifactSource(n *node, a *Artifact, pending bool) {
	err := a.parseSource()
	unsupported, isUnsupported := errors.AsType[unsupportedSource](err)
	switch start, _, _ := strings.Cut(a.Source, "${"); {
	case isUnsupported && (!pending || strings.Contains(start, "/")):
		say := d.refusef
		if d.instance != nil && n.runtime && !strings.Contains(strings.Split(a.Written, "${")[0], "/") {
			say = d.errorf // loading could not tell, and Resolve reports errors only
		}
		say(n.rng, ruleNotSupported, "Artifacts come from http, https and Git servers, and this one is from %s, so the job will not be run.", string(unsupported))
	case err != nil && !pending:
		d.errorf(n.rng, ruleInvalidValue, "%s.", sentence(err))
	}
	if err != nil || pending {
		a.Download, a.Subpath, a.Filename = Download{}, "", ""
	}
}

func (d *decoder) artifactSize(n *node) int64 {
	text := n.word("max_size", "")
	if text == "" {
		return defaultArtifactSize
	}
	size, err := units.RAMInBytes(text)
	if err != nil || size <= 0 || size > 1<<50 {
		d.errorf(n.at("max_size"), ruleInvalidValue, `max_size must be a size such as "500MiB" or "40GiB".`)
	}
	return size
}

func (d *decoder) artifactHeaders(n *node, git bool) map[string]string {
	if n == nil {
		return nil
	}
	headers := d.artifactEntries(n)
	for _, a := range n.attrs {
		// A token that was read from a file ends in a line break.
		headers[a.name] = strings.TrimSpace(strings.TrimPrefix(headers[a.name], "\ufeff"))
		if !httpguts.ValidHeaderFieldName(a.name) || !httpguts.ValidHeaderFieldValue(headers[a.name]) {
			d.errorf(n.rng, ruleInvalidValue, "The header %q has a character that HTTP does not allow, in its name or its value.", a.name)
		}
	}
	if git && len(headers) > 0 {
		d.warnf(n.rng, ruleSettingHasNoEffect, "headers is not used with a Git source. Put the user and password in its URL, or use the sshkey option.")
	}
	return headers
}

// artifactDestination records no write: artifacts may overlap, and other blocks' files win over theirs.
func (d *decoder) artifactDestination(n *node, a *Artifact) string {
	written := cmp.Or(d.text(n, "destination", forPaths), "local")
	clean := path.Clean("./" + written)
	if a.AsFile && (strings.HasSuffix(written, "/") || isTaskFolder(clean)) {
		clean = path.Join(clean, cmp.Or(a.Filename, "artifact"))
	}
	file := clean
	if !a.AsFile {
		file = path.Join(clean, "file")
	}
	problem := destinationProblem("", file)
	if strings.HasPrefix(file, allocDir+"/logs/") {
		problem = "is in the folder of the tasks' logs"
	}
	if problem != "" {
		d.errorf(n.at("destination"), ruleInvalidDestination, "%q %s.", written, problem)
	}
	return clean
}
