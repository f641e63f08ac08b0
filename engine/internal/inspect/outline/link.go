package outline

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// link fills in what each block of a task needs. The writers of the whole group must be known.
func (b *Builder) link(t *Task) {
	need := func(kind, name string, needs ...Need) {
		block := t.Find(kind, name)
		block.Needs = append(block.Needs, needs...)
	}
	for _, s := range t.Spec.Identities {
		need(Identity, s.Name, Need{Issuer: s.Algorithm})
	}
	for _, s := range t.Spec.Certificates {
		need(Certificate, s.Name, signers(append([]string{s.Signer}, s.Trust...))...)
		if s.NamesFile != "" {
			need(Certificate, s.Name, t.namedFile("names_file", s.NamesFile, s.NamesFileRange))
		}
	}
	for _, s := range t.Spec.CABundles {
		need(Bundle, s.Name, signers(s.Signers)...)
		for _, name := range s.Files {
			need(Bundle, s.Name, t.namedFile("files", name, s.FilesRange))
		}
	}
	if s := t.Spec.Vault; s != nil {
		need(Vault, "", t.ask(query.Query{Kind: query.Identity, Path: s.Identity}))
	}
	for _, s := range t.Spec.RegistryAuths {
		switch {
		case s.Identity != "":
			need(RegistryAuth, s.Name, t.ask(query.Query{Kind: query.Identity, Path: s.Identity}))
		case s.TokenFile != "":
			need(RegistryAuth, s.Name, t.namedFile("token_file", s.TokenFile, s.TokenFileRange))
		default:
			need(RegistryAuth, s.Name, t.ask(query.Query{Kind: query.VaultRead, Path: s.VaultPath}))
		}
	}
	for _, block := range t.Blocks {
		if block.Text != nil {
			b.linkTemplate(block)
		}
	}
}

func signers(names []string) []Need {
	var needs []Need
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		needs = append(needs, Need{Signer: name})
	}
	return needs
}

// namedFile is the read of a file that an argument names.
func (t *Task) namedFile(argument, name string, at hcl.Range) Need {
	n := t.ask(query.Query{Kind: query.File, Path: name})
	n.By, n.At = argument, at
	return n
}

// ask finds the block that answers a query, if one does.
func (t *Task) ask(q query.Query) (n Need) {
	switch q.Kind {
	case query.File:
		if n.Path = q.Path; q.Path != "" {
			n.Block = t.Writer(q.Path)
		}
	case query.Identity:
		n.Block = t.Find(Identity, q.Path)
	case query.Certificate:
		n.Block = t.Find(Certificate, q.Path)
	default:
	}
	if n.Block == nil {
		n.Outside = q
	}
	return n
}

func (b *Builder) linkTemplate(block *Block) {
	t, text := block.Task, block.Text
	if source := text.Spec.Source; source != "" {
		n := t.namedFile("source", source, text.Spec.SourceRange)
		if source == text.Spec.Destination { // it can only be the file beside the job
			n.Block, n.Outside = nil, query.Query{Kind: query.File, Path: source}
		}
		block.Needs = append(block.Needs, n)
	}
	b.load(t, text)
	for i, call := range text.Calls {
		n := t.ask(call.Query)
		n.Call = &text.Calls[i]
		block.Needs = append(block.Needs, n)
	}
	// A token is among a template's variables only if the text names it.
	token := func(variable string, writer *Block) {
		if variable != "" && (strings.Contains(text.Body, `"`+variable+`"`) || strings.Contains(text.Body, "`"+variable+"`")) {
			block.Needs = append(block.Needs, Need{Block: writer, By: "env " + variable, At: block.Range})
		}
	}
	for _, id := range t.Spec.Identities {
		token(id.EnvName, t.Find(Identity, id.Name))
	}
	if v := t.Spec.Vault; v != nil && v.Env {
		token("VAULT_TOKEN", t.Find(Vault, ""))
	}
}
