package jobspec

import (
	"crypto/sha256"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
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

	// OnlyJobs skips, with a note, each .hcl or .json file that holds no job, even if it does not
	// parse. It is then no error to be left with no job at all.
	OnlyJobs bool

	// Ignore lists the IDs of the rules whose notes and warnings are silenced.
	Ignore []string
}

// Set is the jobs of some files.
type Set struct {
	Jobs []*Job

	// Checked names the job files, less those that were skipped or could not be read.
	Checked []string

	// Files holds, by the name used in ranges, the text that the ranges refer to. Variable
	// files are left out, and the defaults of sensitive variables are blanked. Only Bytes
	// is meant for use.
	Files map[string]*hcl.File

	origin *origin
	loaded []*file
	uuids  *uuids

	signers func() []savedSigner
}

var (
	ruleCannotReadJobFile    = NewRule("cannot-read-job-file", "Cannot read job file")
	ruleNoJob                = NewRule("no-job", "No job")
	ruleSettingsWithNoEffect = NewRule("settings-with-no-effect", "Settings with no effect")
	ruleSkipped              = NewRule("skipped", "Skipped")
)

// Load reads job files, and the job files in folders. The set is never nil. If
// there are errors it holds the jobs as far as they could be decoded, for
// further checks but not for running. The diagnostics are sorted.
func Load(paths []string, opts Options) (*Set, Diagnostics) { return readOrigin(paths, opts).load(nil) }

func (o *origin) load(secret []byte) (*Set, Diagnostics) {
	set := &Set{Files: map[string]*hcl.File{}, origin: o, uuids: &uuids{secret: secret}}
	var r report
	given, inherited := readGiven(o, set, &r), o.inherited()
	loaders := make([]*loader, len(o.jobFiles))
	inParallel(len(loaders), func(i int) {
		loaders[i] = newLoader(o.jobFiles[i].disk, inherited, set.uuids)
		loaders[i].load(o.jobFiles[i], given, o.opts.OnlyJobs)
	})

	var diags Diagnostics
	complete, declared := true, map[string]bool{}
	set.signers = sync.OnceValue(set.listSigners)
	for i, l := range loaders {
		source := &Source{set, o.jobFiles[i], l.file}
		for _, job := range l.jobs {
			job.Source = source
		}
		set.Jobs, set.loaded = append(set.Jobs, l.jobs...), append(set.loaded, l.file)
		if l.checked {
			set.Checked = append(set.Checked, l.file.name)
		}
		maps.Copy(set.Files, l.files)
		diags = append(diags, l.list...)
		complete = complete && l.complete
		for name := range l.file.definitions {
			if name, ok := strings.CutPrefix(name, "var."); ok {
				declared[name] = true
			}
		}
	}
	// With OnlyJobs the files are a chance selection, and the variable may be another's.
	if complete && !o.opts.OnlyJobs {
		given.checkDeclared(declared, &r)
	}
	r.checkRuleIDs(o.opts.Ignore, "--ignore", hcl.Range{})
	checkJobNames(set.Jobs, &r)
	checkStaticPorts(set.Jobs, &r)
	checkSigners(set.Jobs, complete, &r)
	checkOrderOfJobs(set.Jobs, complete && !o.opts.OnlyJobs, &r)
	if diags = append(diags, r.list...); len(set.Jobs) == 0 && !diags.HasErrors() && !o.opts.OnlyJobs {
		diags = append(diags, ruleNoJob.Errorf(hcl.Range{}, "None of the files given has a job block."))
	}
	return set, set.Screen(diags)
}

// Screen makes diagnostics about the set fit to be shown, in place. It drops those that
// are silenced, takes sensitive values out of the rest, and sorts them.
func (s *Set) Screen(diags Diagnostics) Diagnostics {
	diags = slices.DeleteFunc(diags, func(d Diagnostic) bool {
		if !d.Silenceable() {
			return false
		}
		rule := d.Rule.ID
		return slices.Contains(s.origin.opts.Ignore, rule) || slices.ContainsFunc(s.loaded, func(f *file) bool { return f.ignores(rule, d.Range) })
	})
	for _, f := range s.loaded {
		diags = f.conceal(diags)
	}
	diags.Sort()
	return diags
}

// file is what a job file's expressions need in order to be evaluated again.
type file struct {
	name        string
	src         []byte
	isJSON      bool
	disk        *disk
	context     *hcl.EvalContext
	definitions map[string]*definition
	order       []*definition
	inherited   map[string]string
	seed        [32]byte // of the text and the values given to its variables
	uuids       *uuids
	sensitive   *Sensitive // nil if no variable is
	ignored     []ignored
}

// asTyped returns an expression as it would be written inside a string.
func (f *file) asTyped(at hcl.Range) string {
	text := string(at.SliceBytes(f.src))
	if f.isJSON {
		text = unescapeJSON(text)
	}
	return "${" + text + "}"
}

// loader loads one file.
type loader struct {
	*report
	file               *file
	budget             *budget
	strict, lenient    *evaluator
	masked, maskedText *evaluator                           // those two, but for the sensitive values
	prepared           map[hclsyntax.Expression]*expression // inside dynamic blocks
	items              int

	noted   map[string]bool
	notedAt hcl.Range

	forConsul   map[string]bool
	forConsulAt hcl.Range

	jobs     []*Job
	files    map[string]*hcl.File
	checked  bool // it was read, and taken for a job file
	complete bool // all that the file declares is known
}

func newLoader(d *disk, inherited map[string]string, u *uuids) *loader {
	f := &file{disk: d, context: pureFunctions().NewChild(), definitions: map[string]*definition{}, inherited: inherited, uuids: u}
	f.context.Functions = fileFunctions(f.disk)
	l := &loader{
		report: new(report), file: f, budget: new(budget),
		prepared: map[hclsyntax.Expression]*expression{}, noted: map[string]bool{}, files: map[string]*hcl.File{},
	}
	l.strict = &evaluator{file: f, report: l.report, budget: l.budget, loading: true,
		runtime: func(reference) cty.Value { return cty.UnknownVal(cty.String) }}
	l.lenient = &evaluator{file: f, report: new(report), budget: l.budget, lenient: true, runtime: f.typed}
	l.masked, l.maskedText = f.masking(false, f.typed), f.masking(true, f.typed)
	return l
}

func (l *loader) load(in jobFile, given *givenValues, onlyJobs bool) {
	whole := hcl.Range{Filename: in.name}
	skip := func() {
		l.checked, l.complete = false, true
		l.add(ruleSkipped.Notef(whole, "The file has no job block."))
	}
	if onlyJobs && in.err == nil && isForeign(in.name, in.src) {
		skip()
		return
	}
	body := l.read(in.savedFile)
	if body == nil {
		return
	}
	l.readIgnores(body)
	mayBeJob := func(b *hclsyntax.Block) bool { return l.closest(b.Type, slices.Values([]string{"job"})) != "" }
	if !slices.ContainsFunc(body.Blocks, mayBeJob) {
		// Variable files and Nomad's volume files share the .hcl ending with jobs.
		if in.inFolder && strings.EqualFold(filepath.Ext(in.name), ".hcl") {
			skip()
		} else {
			l.errorf(whole, ruleNoJob, "The file has no job block. A file of variables is given with --var-file.")
		}
		return
	}
	l.declare(body)
	l.settleDefinitions(given)
	l.complete = true
	for _, b := range body.Blocks {
		if isJob(b) && l.checkLabels(b.Type, labelRequired, b.Labels, b.DefRange()) {
			n := &node{schema: grammar()[jobSchema], name: b.Type, labels: b.Labels, rng: b.DefRange()}
			l.fill(position{node: n}, b.Body)
			l.complete = l.complete && !n.partial
			if l.markSensitive(n); !l.stopped() {
				l.jobs = append(l.jobs, l.job(n))
				l.noteConsul(n)
			}
		}
	}
	if l.budget.err != nil {
		l.strict.overBudget()
	}
	l.finish()
}

func (l *loader) read(saved savedFile) (body *hclsyntax.Body) {
	if saved.err != nil {
		l.errorf(hcl.Range{Filename: saved.name}, ruleCannotReadJobFile, "%s.", sentence(saved.err))
		return nil
	}
	src, ok := cleanText(saved.src, saved.name, l.report)
	l.file.name, l.file.src, l.checked = saved.name, src, true
	if l.file.isJSON = isJSON(src); ok && l.file.isJSON {
		body = l.parseJSON()
	} else if ok {
		body = parse(src, saved.name, l.report)
	}
	if body == nil || l.errors > 0 {
		src = withoutDefaults(src)
	}
	l.files[saved.name] = &hcl.File{Bytes: src, Body: hcl.EmptyBody()}
	return body
}

// declare reads the top level of the file, but for its jobs.
func (l *loader) declare(body *hclsyntax.Body) {
	for _, a := range sortedAttributes(body) {
		l.errorf(a.NameRange, ruleUnknownArgument, "%q cannot be set outside a block.", a.Name)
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
			l.errorf(b.TypeRange, ruleUnknownBlock, "A job file holds job, variable and locals blocks, not %q.%s", b.Type, guess)
		}
	}
}

// note adds a setting to the file's one note.
func (l *loader) note(name string, at hcl.Range) {
	if l.file.ignores(ruleSettingsWithNoEffect.ID, at) {
		return
	}
	if len(l.noted) == 0 || at.Start.Byte < l.notedAt.Start.Byte {
		l.notedAt = at
	}
	l.noted[name] = true
}

func (l *loader) finish() {
	if len(l.noted) > 0 {
		l.add(ruleSettingsWithNoEffect.Notef(l.notedAt, "These are checked, but have no effect here: %s.", strings.Join(slices.Sorted(maps.Keys(l.noted)), ", ")))
	}
	l.finishConsul()
	digest := sha256.New()
	digest.Write(l.file.seed[:])
	l.file.disk.digest(digest)
	for _, job := range l.jobs {
		digest.Sum(job.Digest[:0])
		job.Seed, job.Sensitive = l.file.seed, l.file.sensitive
	}
}
