package jobspec

import (
	"cmp"
	"slices"
	"strings"
	"sync"
)

// blockSchema says what a block may hold. The name of an argument or of a nested block
// can start with a mark:
//
//	"+"  required
//	"~"  has no effect on one host, and goes in the file's note
//	"!"  would change what the task does, so the job is not run
//
// Everything inside a block that is marked ~ or ! is checked and nothing more.
type blockSchema struct {
	label labelUse

	// args lists NAME:TYPE, with a [valueType] or choices as "a|b". A plain NAME is text.
	args string

	// public lists the arguments that end up in addresses or in the names of files. Every
	// report shows those, so they cannot be computed from a sensitive variable.
	public string

	blocks     []nested
	changeMode bool      // it takes both spellings of change_mode
	inputs     inputUse  // the registered input blocks that it takes
	free       valueType // the type of every argument, if the user names them
}

// nested is a block inside another. Its name ends in * if it may repeat.
type nested struct {
	name   string
	schema *blockSchema
}

// The schemas of blocks whose arguments the user names.
var (
	stringsSchema  = &blockSchema{free: typeText}
	listsSchema    = &blockSchema{free: typeTexts}
	anythingSchema = &blockSchema{free: typeAny}
)

type labelUse int

const (
	labelNone labelUse = iota
	labelOptional
	labelRequired
)

// mark is the sign before a name in a schema.
type mark byte

const (
	markRequired mark = '+'
	markNoted    mark = '~'
	markRefused  mark = '!'
)

// compiledSchema is a blockSchema, ready for use.
type compiledSchema struct {
	label    labelUse
	free     valueType
	args     map[string]argument
	blocks   map[string]child
	required []string
}

type argument struct {
	mark   mark
	typ    valueType
	public bool
}

type child struct {
	mark    mark
	schema  *compiledSchema
	repeats bool
}

// grammar is the whole language. It is compiled on first use, when every input block is registered.
var grammar = sync.OnceValue(func() map[*blockSchema]*compiledSchema {
	all := map[*blockSchema]*compiledSchema{}
	jobSchema.compile(all)
	return all
})

func (s *blockSchema) compile(all map[*blockSchema]*compiledSchema) *compiledSchema {
	if c := all[s]; c != nil {
		return c
	}
	c := &compiledSchema{label: s.label, free: s.free, args: map[string]argument{}, blocks: map[string]child{}}
	all[s] = c
	args, blocks, public := s.args, slices.Concat(s.blocks, s.inputs.blocks()), strings.Fields(s.public)
	if s.changeMode {
		args, blocks = args+" "+changeModeArgs, append(blocks, changeModeBlocks...)
	}
	for word := range strings.FieldsSeq(args) {
		m, word := cutMark(word)
		name, typ, _ := strings.Cut(word, ":")
		c.args[name] = argument{m, cmp.Or(valueType(typ), typeText), slices.Contains(public, name)}
		if m == markRequired {
			c.required = append(c.required, name)
		}
	}
	for _, b := range blocks {
		m, word := cutMark(b.name)
		name, repeats := strings.CutSuffix(word, "*")
		c.blocks[name] = child{m, b.schema.compile(all), repeats}
	}
	return c
}

func cutMark(word string) (mark, string) {
	if m := mark(word[0]); m == markRequired || m == markNoted || m == markRefused {
		return m, word[1:]
	}
	return 0, word
}

// names yields the names of the arguments and blocks.
func (c *compiledSchema) names(yield func(string) bool) {
	for name := range c.args {
		if !yield(name) {
			return
		}
	}
	for name := range c.blocks {
		if !yield(name) {
			return
		}
	}
}
