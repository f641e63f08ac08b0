package jobspec

import (
	"cmp"
	"slices"
	"time"
)

// defaultName is that of the unnamed identity, and of the built-in signer.
const defaultName = "default"

// minTTL is the shortest life of a token, a certificate or a signer.
const minTTL = 3 * time.Second

// inputBlock declares a block that gives a task something it depends on, and decodes to a T.
type inputBlock[T any] struct {
	name    string
	schema  *blockSchema
	repeats bool

	// inherited lets a job or a group hold the block, for its tasks that have none. With
	// byName, only a block of the same name takes its place.
	inherited, byName bool

	// pass orders decoding, for a block that refers to another. Lower passes go first,
	// and within one the blocks go in the order of the file.
	pass int

	// nameOf gives the name that no other block of this type in the task may have. If it
	// is nil, that is the label, where the schema has one.
	nameOf func(*decoder, *node) string

	// decode reads and checks one block. It runs on loading, and again for each instance
	// if an input of the task uses run-time variables. It tells the decoder of each path that
	// the block writes, each variable that it sets and each signer that it names.
	decode func(*decoder, *node) *T
}

// inputType is an inputBlock, less the type that it decodes to.
type inputType struct {
	nested
	inherited bool
	byName    bool
	pass      int
	nameOf    func(*decoder, *node) string
	decode    func(*decoder, *node) any
}

// inputTypes is filled before main starts. Nothing depends on the order in which it is.
var inputTypes = map[string]*inputType{}

// registerInput adds a block to the language. The block's file calls it from init.
func registerInput[T any](b inputBlock[T]) {
	in := &inputType{
		nested: nested{b.name, b.schema}, inherited: b.inherited, byName: b.byName, pass: b.pass, nameOf: b.nameOf,
		decode: func(d *decoder, n *node) any { return b.decode(d, n) },
	}
	if b.repeats {
		in.name += "*"
	}
	if in.nameOf == nil && b.schema.label == labelRequired {
		in.nameOf = func(_ *decoder, n *node) string { return n.label() }
	}
	inputTypes[b.name] = in
}

// Blocks returns a task's input blocks of one type, such as [Certificate], in the order
// in which they are written.
func Blocks[T any](t *Task) []*T {
	var all []*T
	for _, in := range t.inputs {
		if b, ok := in.(*T); ok {
			all = append(all, b)
		}
	}
	return all
}

// inputUse says which input blocks a block may hold.
type inputUse int

const (
	noInputs inputUse = iota
	inheritedInputs
	allInputs
)

func (use inputUse) blocks() (blocks []nested) {
	if use == noInputs {
		return nil
	}
	for _, in := range inputTypes {
		if use == allInputs || in.inherited {
			blocks = append(blocks, in.nested)
		}
	}
	return blocks
}

// inputsOf returns the input blocks in a job, group or task, and those of its parent that
// it does not replace, in the order of decoding.
func inputsOf(n *node, ofParent []*node) []*node {
	if n == nil {
		return ofParent
	}
	var all []*node
	for _, b := range n.blocks {
		if inputTypes[b.name] != nil {
			all = append(all, b)
		}
	}
	for _, b := range ofParent {
		if !n.overrides(b) {
			all = append(all, b)
		}
	}
	slices.SortStableFunc(all, func(a, b *node) int { return cmp.Compare(inputTypes[a.name].pass, inputTypes[b.name].pass) })
	return all
}

// overrides reports whether a block has one of its own in place of one that it would inherit.
func (n *node) overrides(inherited *node) bool {
	return slices.ContainsFunc(n.blocks, func(b *node) bool {
		return b.name == inherited.name && (!inputTypes[b.name].byName || b.label() == inherited.label())
	})
}

// claims is what the input blocks of a task take for themselves, or refer to.
type claims struct {
	writes  []write
	env     map[string]*node // the block that sets each variable
	signers []signerUse
}

// inputs decodes what the task depends on, and checks the blocks against one another.
func (d *decoder) inputs(t *Task) {
	d.decoded = make([]any, 0, len(d.source.inputs))
	for _, n := range d.source.inputs {
		in := inputTypes[n.name]
		if in.nameOf == nil || d.declareInput(inputName{n.name, in.nameOf(d, n)}, n) {
			d.addInput(in.decode(d, n))
		}
	}
	t.setInputs(d.decoded)
	checkWrites(d.report, d.writes, false)
}

// addInput gives the task a block. A decoder calls it for one that its own block implies.
func (d *decoder) addInput(block any) { d.decoded = append(d.decoded, block) }

// inputName tells an input block from the others of its task.
type inputName struct{ block, name string }

// declareInput checks the name of a block, and reports whether it is new.
func (d *decoder) declareInput(key inputName, n *node) bool {
	d.checkName(key.block, key.name, n.rng)
	if first := d.declared[key]; first != nil {
		d.duplicate(key.block, key.name, n.rng, first.rng)
		return false
	}
	if d.declared == nil {
		d.declared = map[inputName]*node{}
	}
	d.declared[key] = n
	return true
}

// hasInput reports whether the task has a block, among those that are decoded so far.
func (d *decoder) hasInput(block, name string) bool { return d.declared[inputName{block, name}] != nil }

// suggestInput offers the block of one type that a name may be a slip for.
func (d *decoder) suggestInput(block, name string) string {
	return d.suggest(name, func(yield func(string) bool) {
		for key := range d.declared {
			if key.block == block && !yield(key.name) {
				return
			}
		}
	})
}

var ruleVariableSetTwice = NewRule("two-blocks-set-one-variable", "Two blocks set one variable")

// setsVariable records that a block sets a variable of the task, which config and env can
// then refer to. clash is the rule for a variable that another block sets already.
func (d *decoder) setsVariable(n *node, name string, clash Rule) {
	if first := d.env[name]; first != nil {
		d.errorf(n.rng, clash, "%s is also set by the %s at %s.", name, first.name, place(first.rng))
	}
	if d.env == nil {
		d.env = map[string]*node{}
	}
	d.env[name] = n
}
