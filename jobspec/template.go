package jobspec

import (
	"cmp"
	"io/fs"
	"strconv"
	"time"

	"github.com/hashicorp/hcl/v2"
)

// Template is a template block. It has Source or else Data.
type Template struct {
	Source      string
	Data        string
	Destination string
	Env         bool
	Once        bool
	UID, GID    *int

	// Perms is zero unless PermsStated. Such a file is private to the task, or
	// in alloc/ to its group's tasks.
	Perms       fs.FileMode
	PermsStated bool

	LeftDelimiter, RightDelimiter string // empty for the default

	// AllowMissingKeys is set when error_on_missing_key = false is written.
	AllowMissingKeys bool

	WaitMin, WaitMax time.Duration
	Verify           *Command

	Installs []Install
	Change   ChangeMode
	// ChangeStated is false when the block has no change_mode at all, and its task no rerun.
	ChangeStated bool

	Range       hcl.Range
	SourceRange hcl.Range

	data *attr
	file *file
}

var templateSchema = &blockSchema{
	args: "+destination source data env:bool once:bool perms:name uid:number gid:number left_delimiter:name right_delimiter:name " +
		"error_on_missing_key:bool ~vault_grace:duration",
	public:     "source destination",
	blocks:     []nested{{"wait", waitSchema}, {"verify", verifySchema}, installBlocks},
	changeMode: true,
}

var waitSchema = &blockSchema{args: "min:duration max:duration"}

var verifySchema = &blockSchema{args: "+command args:texts timeout:duration"}

func init() {
	registerInput(inputBlock[Template]{name: "template", schema: templateSchema, repeats: true, decode: (*decoder).template})
}

var (
	ruleEnvironmentChangesOnlyOnRestart = NewRule("environment-changes-only-on-restart", "Environment changes only on restart")
	ruleTemplateHasNoText               = NewRule("template-has-no-text", "Template has no text")
	ruleTemplateHasSourceAndData        = NewRule("template-has-source-and-data", "Template has source and data")
)

func (d *decoder) template(n *node) *Template {
	t := &Template{
		Source:           readPath(d.text(n, "source", forPaths)),
		Data:             d.text(n, "data", forTemplates),
		Destination:      d.destination(n, "destination", ""),
		Env:              n.flag("env", false),
		Once:             n.flag("once", false),
		Perms:            d.perms(n),
		PermsStated:      n.has("perms"),
		UID:              d.owner(n, "uid"),
		GID:              d.owner(n, "gid"),
		LeftDelimiter:    n.word("left_delimiter", ""),
		RightDelimiter:   n.word("right_delimiter", ""),
		AllowMissingKeys: !n.flag("error_on_missing_key", true),
		Installs:         d.installs(n, false),
		Change:           d.changeMode(n),
		ChangeStated:     changeStated(n),
		Range:            n.rng,
		SourceRange:      n.at("data"),
		data:             n.attr("data"),
		file:             d.file,
	}
	if !t.ChangeStated && d.source.loaded.Rerun {
		t.Change, t.ChangeStated = ChangeMode{Mode: ModeRestart, Range: n.rng}, true
	}
	if n.has("source") {
		t.SourceRange = n.at("source")
	}
	if n.has("source") && n.has("data") {
		d.errorf(n.attr("data").nameRange, ruleTemplateHasSourceAndData, "Give the text in data, or name a file in source, but not both.")
	} else if !n.has("source") && (t.data == nil || t.data.value.IsNull()) {
		d.errorf(n.rng, ruleTemplateHasNoText, "A template block needs data or source.")
	}
	if t.data != nil && t.data.sensitive && d.instance == nil {
		d.checkSensitiveData(t)
	}
	if t.Env && (t.Change.Mode == ModeSignal || t.Change.Mode == ModeScript || t.Change.Mode == ModeReload) {
		d.warnf(t.Change.Range, ruleEnvironmentChangesOnlyOnRestart, "With env = true, a %s does not give the running process the new variables.", t.Change.Mode)
	}
	if wait := n.block("wait"); wait != nil {
		t.WaitMin = wait.duration("min", 0)
		t.WaitMax = cmp.Or(wait.duration("max", 0), max(t.WaitMin, 4*t.WaitMin))
		if t.WaitMax < t.WaitMin {
			d.errorf(wait.at("max"), ruleDurationTooShort, "max must be at least min, which is %s.", formatDuration(t.WaitMin))
		}
	}
	if verify := n.block("verify"); verify != nil {
		t.Verify = new(d.command(verify))
	}
	return t
}

func (d *decoder) perms(n *node) fs.FileMode {
	text := n.word("perms", "0")
	bits, err := strconv.ParseUint(text, 8, 12)
	if err != nil {
		d.errorf(n.at("perms"), ruleInvalidValue, "perms: %q is not an octal file mode such as \"0640\".", text)
		return 0
	}
	mode := fs.FileMode(bits).Perm()
	for i, special := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if bits&(0o1000<<i) != 0 {
			mode |= special
		}
	}
	return mode
}

// owner reads a uid or gid, where -1 means none.
func (d *decoder) owner(n *node, name string) *int {
	if id := d.between(n, name, -1, -1, unbounded); id >= 0 {
		return &id
	}
	return nil
}

// keepDataFiles keeps the files that templates take their text from, as ranges point into them.
func (l *loader) keepDataFiles(templates []*Template) {
	for _, tpl := range templates {
		if path := tpl.dataFile(); path != "" && l.files[path] == nil {
			l.files[path] = &hcl.File{Bytes: []byte(tpl.Data), Body: hcl.EmptyBody()}
		}
	}
}
