package jobspec

import (
	"crypto/sha256"
	"io"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"golang.org/x/sync/errgroup"
)

// Options are what job files are given from outside.
type Options struct {
	// Vars holds NAME=VALUE pairs. They override VarFiles, which override Environ.
	Vars     []string
	VarFiles []string

	// Environ is the environment, as from [os.Environ]. It gives NOMAD_VAR_name,
	// and the PATH, LANG and TZ that a task inherits and so can refer to.
	Environ []string

	// Stdin is read for the path "-".
	Stdin io.Reader
}

// Set is the jobs of some files.
type Set struct {
	Jobs []*Job

	// Files holds, by the name used in ranges, the text that the ranges refer to.
	// Only Bytes is meant for use.
	Files map[string]*hcl.File
}

// Load reads job files, and the job files in folders. The set is never nil. If
// there are errors it holds the jobs as far as they could be decoded, for
// further checks but not for running. The diagnostics are sorted.
func Load(paths []string, opts Options) (*Set, Diagnostics) {
	set := &Set{Files: map[string]*hcl.File{}}
	var r report
	given := readGiven(opts, set.Files, &r)
	inherited := map[string]string{}
	for _, pair := range opts.Environ {
		if name, value, _ := strings.Cut(pair, "="); name == "PATH" || name == "LANG" || name == "TZ" {
			inherited[name] = value
		}
	}

	inputs := expand(paths)
	loaders := make([]*loader, len(inputs))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, in := range inputs {
		group.Go(func() error {
			loaders[i] = newLoader(in.path, inherited)
			loaders[i].load(in, opts.Stdin, given)
			return nil
		})
	}
	_ = group.Wait() // failures are diagnostics

	var diags Diagnostics
	complete, declared := true, map[string]bool{}
	for _, l := range loaders {
		set.Jobs = append(set.Jobs, l.jobs...)
		maps.Copy(set.Files, l.files)
		diags = append(diags, l.list...)
		complete = complete && l.complete
		for name := range l.file.definitions {
			if name, ok := strings.CutPrefix(name, "var."); ok {
				declared[name] = true
			}
		}
	}
	if complete {
		given.checkDeclared(declared, &r)
	}
	checkJobNames(set.Jobs, &r)
	checkStaticPorts(set.Jobs, &r)
	checkSigners(set.Jobs, complete, &r)
	if diags = append(diags, r.list...); len(set.Jobs) == 0 && !diags.HasErrors() {
		diags = append(diags, Diagnostic{Severity: SeverityError, Summary: "No job", Detail: "None of the files given has a job block."})
	}
	diags.Sort()
	return set, diags
}

// file is what a job file's expressions need in order to be evaluated again.
type file struct {
	name        string
	src         []byte
	disk        *disk
	context     *hcl.EvalContext
	definitions map[string]*definition
	order       []*definition
	inherited   map[string]string
	seed        [32]byte // of the text and the values given to its variables
}

// asTyped returns an expression as it would be written inside a string.
func (f *file) asTyped(at hcl.Range) string { return "${" + string(at.SliceBytes(f.src)) + "}" }

// loader loads one file.
type loader struct {
	*report
	file            *file
	budget          *budget
	strict, lenient *evaluator
	prepared        map[hclsyntax.Expression]*expression // inside dynamic blocks
	items           int

	noted   map[string]bool
	notedAt hcl.Range

	jobs     []*Job
	files    map[string]*hcl.File
	complete bool // all that the file declares is known
}

func newLoader(path string, inherited map[string]string) *loader {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		dir = filepath.Dir(path)
	}
	f := &file{disk: &disk{dir: dir}, context: pureFunctions().NewChild(), definitions: map[string]*definition{}, inherited: inherited}
	f.context.Functions = fileFunctions(f.disk)
	l := &loader{
		report: new(report), file: f, budget: new(budget),
		prepared: map[hclsyntax.Expression]*expression{}, noted: map[string]bool{}, files: map[string]*hcl.File{},
	}
	l.strict = &evaluator{file: f, report: l.report, budget: l.budget, loading: true,
		runtime: func(reference) cty.Value { return cty.UnknownVal(cty.String) }}
	l.lenient = &evaluator{file: f, report: new(report), budget: l.budget, lenient: true,
		runtime: func(ref reference) cty.Value { return cty.StringVal(f.asTyped(ref.rng)) }}
	return l
}

func (l *loader) load(in input, stdin io.Reader, given *givenValues) {
	body := l.read(in, stdin)
	if body == nil {
		return
	}
	whole := hcl.Range{Filename: l.file.name}
	isJob := func(b *hclsyntax.Block) bool { return b.Type == "job" }
	mayBeJob := func(b *hclsyntax.Block) bool { return l.closest(b.Type, slices.Values([]string{"job"})) != "" }
	if !slices.ContainsFunc(body.Blocks, mayBeJob) {
		// Variable files and Nomad's volume files share the .hcl ending with jobs.
		if l.complete = in.inFolder && strings.EqualFold(filepath.Ext(in.path), ".hcl"); l.complete {
			l.add(Diagnostic{Severity: SeverityNote, Summary: "Skipped", Detail: "The file has no job block.", Range: whole})
		} else {
			l.errorf(whole, "No job", "The file has no job block. A file of variables is given with --var-file.")
		}
		return
	}
	l.declare(body)
	l.settleDefinitions(given)
	l.complete = true
	for _, b := range body.Blocks {
		if isJob(b) && l.checkLabels(b.Type, labelRequired, b.Labels, b.DefRange()) {
			n := &node{name: b.Type, labels: b.Labels, rng: b.DefRange()}
			l.fill(position{node: n, kind: kinds()["job"]}, b.Body)
			l.complete = l.complete && !n.partial
			if !l.stopped() {
				l.jobs = append(l.jobs, l.job(n))
			}
		}
	}
	if l.budget.err != nil {
		l.strict.overBudget()
	}
	l.finish()
}

func (l *loader) read(in input, stdin io.Reader) *hclsyntax.Body {
	name, err := in.path, in.err
	var src []byte
	if err == nil {
		name, src, err = readInput(in.path, stdin)
	}
	if err != nil {
		l.errorf(hcl.Range{Filename: name}, "Cannot read job file", "%s.", sentence(err))
		return nil
	}
	src, ok := cleanText(src, name, l.report)
	l.files[name] = &hcl.File{Bytes: src, Body: hcl.EmptyBody()}
	if !ok {
		return nil
	}
	l.file.name, l.file.src = name, src
	return parse(src, name, l.report)
}

// declare reads the top level of the file, but for its jobs.
func (l *loader) declare(body *hclsyntax.Body) {
	for _, a := range sortedAttributes(body) {
		l.errorf(a.NameRange, "Unknown argument", "%q cannot be set outside a block.", a.Name)
	}
	for _, b := range body.Blocks {
		switch b.Type {
		case "job":
		case "variable":
			l.declareVariable(b)
		case "variables":
			l.declareAll(b, "var.")
		case "locals":
			l.declareAll(b, "local.")
		default:
			guess := l.suggest(b.Type, slices.Values([]string{"job", "variable", "variables", "locals"}))
			l.errorf(b.TypeRange, "Unknown block", "A job file holds job, variable and locals blocks, not %q.%s", b.Type, guess)
		}
	}
}

// note adds a setting to the file's one note.
func (l *loader) note(name string, at hcl.Range) {
	if len(l.noted) == 0 || at.Start.Byte < l.notedAt.Start.Byte {
		l.notedAt = at
	}
	l.noted[name] = true
}

func (l *loader) finish() {
	if len(l.noted) > 0 {
		l.add(Diagnostic{
			Severity: SeverityNote, Summary: "Settings with no effect", Range: l.notedAt,
			Detail: "These are checked, but have no effect here: " + strings.Join(slices.Sorted(maps.Keys(l.noted)), ", ") + ".",
		})
	}
	digest := sha256.New()
	digest.Write(l.file.seed[:])
	l.file.disk.digest(digest)
	for _, job := range l.jobs {
		digest.Sum(job.Digest[:0])
	}
}

func checkJobNames(jobs []*Job, r *report) {
	seen := map[string]*Job{}
	for _, job := range jobs {
		switch first := seen[job.Name]; {
		case first == nil:
			seen[job.Name] = job
		case first.Range.Filename == job.Range.Filename:
			r.errorf(job.Range, "Duplicate job", "A job named %q is already declared at %s.", job.Name, place(first.Range))
		default:
			// Two versions of one job are worth checking together, though only one can run.
			r.refusef(job.Range, "Duplicate job", "A job named %q is also declared at %s. The two cannot be run together.", job.Name, place(first.Range))
		}
	}
}
