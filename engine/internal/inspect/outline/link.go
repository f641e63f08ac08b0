package outline

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// link fills in what each block of a task reads. The writers of the whole group must be known.
func (b *Builder) link(t *Task) {
	for _, block := range t.Blocks {
		for _, need := range block.Needs {
			block.Reads = append(block.Reads, t.meet(need))
		}
		if block.Text != nil {
			b.linkText(block)
		}
	}
}

// meet finds the block that meets a need, if one does.
func (t *Task) meet(need resource.Need) Read {
	r := Read{Need: need}
	if need.Query.Kind != query.File {
		r.Block = t.Find(string(need.Query.Kind), need.Query.Path)
	} else if r.Path() != "" && !need.Original {
		r.Block = t.Writer(r.Path())
	}
	return r
}

func (b *Builder) linkText(block *Block) {
	t, text := block.Task, block.Text
	b.load(t, text)
	if tree := t.Tree(text.Spec.Source); tree != nil && errors.Is(text.Unreadable, fs.ErrNotExist) {
		text.Generated, text.Unreadable, block.Reads[0].Block = true, nil, tree
	}
	block.Reads = slices.Grow(block.Reads, len(text.Calls))
	for i, call := range text.Calls {
		r := t.meet(resource.Need{Query: call.Query})
		r.Call = &text.Calls[i]
		block.Reads = append(block.Reads, r)
	}
	// A token is among a template's variables only if the text names it.
	for _, token := range t.Tokens {
		if name := token.EnvName; strings.Contains(text.Body, `"`+name+`"`) || strings.Contains(text.Body, "`"+name+"`") {
			block.Reads = append(block.Reads, Read{Need: resource.Need{By: "env " + name, At: block.Range}, Block: token})
		}
	}
}
