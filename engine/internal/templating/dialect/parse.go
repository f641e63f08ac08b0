package dialect

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/template/parse"

	"github.com/agext/levenshtein"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// rootName names the tree of the text outside any "define".
const rootName = "<text>"

// Parse checks a template and prepares it for rendering. Empty delimiters mean
// "{{" and "}}". A syntax error is reported alone; all other errors are
// reported together. The template is nil unless every error is Unsupported.
func Parse(text, leftDelim, rightDelim string) (*Template, []Error) {
	c := checker{left: cmp.Or(leftDelim, "{{"), right: cmp.Or(rightDelim, "}}")}
	switch {
	case len(text) > maxText:
		return nil, []Error{{Line: 1, Column: 1, Rule: ruleTooLarge, Summary: fmt.Sprintf("The template is larger than %d MiB", maxText>>20)}}
	case strings.Count(text, c.left) > maxActions: // bounds the parser's recursion
		return nil, []Error{{Line: 1, Column: 1, Rule: ruleTooManyActions, Summary: fmt.Sprintf("The template has more than %d actions", maxActions)}}
	}
	var err error
	if c.trees, err = parseTrees(text, c.left, c.right); err != nil {
		return nil, []Error{c.syntaxError(text, err)}
	}
	for _, tree := range c.trees {
		c.check(tree.Root, 0)
	}

	t := &Template{text: text, trees: c.trees, envNames: c.envNames, computesEnvName: c.computesEnvName}
	var errs []Error
	slices.SortStableFunc(c.found, func(a, b finding) int { return cmp.Compare(a.pos, b.pos) })
	at := newCursor(text)
	for _, f := range c.found {
		line, column := at.seek(f.pos)
		f.ref.Line, f.ref.Column = line, column
		switch {
		case f.err != nil:
			f.err.Line, f.err.Column = line, column
			errs = append(errs, *f.err)
		case f.ref.Query.Kind == query.Env:
			t.envCalls = append(t.envCalls, f.ref)
		default:
			t.references = append(t.references, f.ref)
		}
	}
	if slices.ContainsFunc(errs, func(e Error) bool { return !e.Unsupported }) {
		return nil, errs
	}
	return t, errs
}

func parseTrees(text, left, right string) (map[string]*parse.Tree, error) {
	trees := map[string]*parse.Tree{}
	root := parse.New(rootName)
	root.Mode = parse.SkipFuncCheck
	_, err := root.Parse(text, left, right, trees)
	return trees, err
}

// checker gathers what can be known of a template without rendering it.
type checker struct {
	left, right string
	trees       map[string]*parse.Tree
	found       []finding
	guesses     int
	branches    int // around the node being checked

	envNames        []string
	computesEnvName bool
}

// finding is an error, or else a reference.
type finding struct {
	pos parse.Pos
	err *Error
	ref Reference
}

func (c *checker) report(n parse.Node, e Error) {
	c.found = append(c.found, finding{pos: n.Position(), err: &e})
}

func (c *checker) check(n parse.Node, depth int) {
	if depth > maxNesting {
		c.report(n, Error{Rule: ruleTooDeep, Summary: "The template is nested too deeply"})
		return
	}
	switch n := n.(type) {
	case *parse.ListNode:
		if depth > 0 {
			c.branches++
			defer func() { c.branches-- }()
		}
	case *parse.TemplateNode:
		c.checkDefined(n, n.Name)
	case *parse.IdentifierNode: // as an argument, a call with none of its own
		c.checkCall(n, nil)
	case *parse.PipeNode:
		for i, cmd := range n.Cmds {
			operands := cmd.Args
			if name, ok := cmd.Args[0].(*parse.IdentifierNode); ok {
				operands = cmd.Args[1:]
				args := slices.Clip(operands)
				if i > 0 {
					args = append(args, n.Cmds[i-1])
				}
				c.checkCall(name, args)
			}
			for _, operand := range operands {
				c.check(operand, depth+1)
			}
		}
		return
	}
	for _, child := range children(n) {
		c.check(child, depth+1)
	}
}

func (c *checker) checkDefined(n parse.Node, name string) {
	if c.trees[name] == nil {
		c.report(n, Error{Rule: ruleUndefined, Summary: fmt.Sprintf("Template %q is not defined", name), Detail: c.escapeHint()})
	}
}

func (c *checker) checkCall(name *parse.IdentifierNode, args []parse.Node) {
	f := lookup(name.Ident)
	if f == nil {
		c.report(name, c.unknownFunction(name.Ident))
		return
	}
	if err := f.checkCount(len(args)); err != nil {
		c.report(name, Error{Rule: ruleArgumentCount, Summary: fmt.Sprintf("%s %s", name.Ident, err)})
		return
	}
	if name.Ident == "executeTemplate" {
		if target, ok := constant(args[0]); ok {
			c.checkDefined(name, target)
		}
	}
	c.checkEnv(name, args)
	if f.source == nil {
		return
	}
	ref := Reference{}
	texts := make([]string, len(args))
	for i, arg := range args {
		var ok bool
		if texts[i], ok = constant(arg); !ok && f.source.affectsQuery(i, len(args)) {
			ref = Reference{Query: query.Query{Kind: f.source.kindFor(len(args))}, Dynamic: true}
		}
	}
	if !ref.Dynamic {
		var err error
		ref.Query, err = f.source.query(texts)
		if err == nil && ref.Query.Kind == "" {
			return // it reads nothing
		}
		if c.branches > 0 && (errors.Is(err, errNoPath) || errors.Is(err, errNoName)) {
			return // a job's variable that is left empty, with a test for that around its use
		}
		if err != nil {
			c.report(name, Error{Rule: queryRule(name.Ident), Summary: fmt.Sprintf("%s: %s", name.Ident, err), Unsupported: errors.Is(err, errScope)})
			return
		}
	}
	c.found = append(c.found, finding{pos: name.Pos, ref: ref})
}

// checkEnv notes the variables that a call reads.
func (c *checker) checkEnv(name *parse.IdentifierNode, args []parse.Node) {
	switch name.Ident {
	case "env", "mustEnv", "envOrDefault", sprigPrefix + "env":
		variable, ok := constant(args[0])
		if !ok {
			c.computesEnvName = true
			return
		}
		c.envNames = append(c.envNames, variable)
		if name.Ident != "envOrDefault" {
			c.found = append(c.found, finding{pos: name.Pos, ref: Reference{Query: query.Query{Kind: query.Env, Path: variable}}})
		}
	case sprigPrefix + "expandenv":
		c.computesEnvName = true
	}
}

// constant gives the text of a literal, however it is piped or parenthesised.
func constant(n parse.Node) (string, bool) {
	switch n := n.(type) {
	case *parse.StringNode:
		return n.Text, true
	case *parse.CommandNode:
		if len(n.Args) == 1 {
			return constant(n.Args[0])
		}
	case *parse.PipeNode:
		if len(n.Cmds) == 1 {
			return constant(n.Cmds[0])
		}
	}
	return "", false
}

// children lists the nodes directly under n.
func children(n parse.Node) []parse.Node {
	branch := func(b *parse.BranchNode) []parse.Node {
		if b.ElseList == nil {
			return []parse.Node{b.Pipe, b.List}
		}
		return []parse.Node{b.Pipe, b.List, b.ElseList}
	}
	switch n := n.(type) {
	case *parse.ListNode:
		return n.Nodes
	case *parse.ActionNode:
		return []parse.Node{n.Pipe}
	case *parse.IfNode:
		return branch(&n.BranchNode)
	case *parse.WithNode:
		return branch(&n.BranchNode)
	case *parse.RangeNode:
		return branch(&n.BranchNode)
	case *parse.TemplateNode:
		if n.Pipe != nil {
			return []parse.Node{n.Pipe}
		}
	case *parse.PipeNode:
		var operands []parse.Node
		for _, cmd := range n.Cmds {
			operands = append(operands, cmd.Args...)
		}
		return operands
	case *parse.ChainNode:
		return []parse.Node{n.Node}
	}
	return nil
}

func (c *checker) unknownFunction(name string) Error {
	if why := unsupported(name); why != "" {
		return Error{Rule: ruleUnsupported, Summary: fmt.Sprintf("Function %q is not supported", name), Detail: why, Unsupported: true}
	}
	e := Error{Rule: ruleUnknownFunction, Summary: fmt.Sprintf("Unknown function %q", name), Detail: c.escapeHint()}
	// A guess compares with every name, which a file of junk should not pay for.
	if c.guesses++; c.guesses <= 100 {
		if guess := closestFunction(name); guess != "" {
			e.Detail = fmt.Sprintf("Did you mean %q? %s", guess, e.Detail)
		}
	}
	return e
}

// unsupported explains why a function of consul-template is left out.
func unsupported(name string) string {
	switch name {
	case "plugin":
		return "Templates cannot run programs. Run it in a prestart task and read its output with file."
	case "writeToFile":
		return "A template writes only its destination. Use one template block for each file: those of one task share the result of the same request."
	case "sprig_getHostByName":
		return "Templates do not resolve names. Use service or nomadService, or let the task resolve the name."
	case "caLeaf", "caRoots", "connect", "datacenters", "exportedServices", "importedServices", "partitions", "peerings":
		return "Of Consul, templates can read keys, services and nodes only."
	case "spew_dump", "spew_printf", "spew_sdump", "spew_sprintf":
		return "Use toJSONPretty to look at a value."
	}
	return ""
}

func closestFunction(name string) string {
	if lookup(sprigPrefix+name) != nil {
		return sprigPrefix + name
	}
	best, bestDistance := "", min(3, len(name)/3+1)
	for _, known := range functionNames() {
		if len(name) > len(known)+2 {
			continue
		}
		if d := levenshtein.Distance(strings.ToLower(name), strings.ToLower(known), nil); d < bestDistance {
			best, bestDistance = known, d
		}
	}
	return best
}

func (c *checker) escapeHint() string {
	return fmt.Sprintf("If this text is meant for another program, write %[1]s %[1]q %[2]s for a literal %[1]s, or set left_delimiter and right_delimiter.", c.left, c.right)
}

// syntaxError locates an error of the parser, which gives only a line: the
// column is that of the line's first action.
func (c *checker) syntaxError(text string, err error) Error {
	e := Error{Line: 1, Column: 1, Rule: RuleSyntax, Detail: c.escapeHint()}
	message := err.Error()
	if rest, ok := strings.CutPrefix(message, "template: "+rootName+":"); ok {
		number, rest, _ := strings.Cut(rest, ": ")
		if line, err := strconv.Atoi(number); err == nil {
			e.Line, message = max(line, 1), rest
		}
	}
	if rest, number, ok := strings.Cut(message, " started at "+rootName+":"); ok {
		if line, err := strconv.Atoi(number); err == nil {
			e.Line, message = line, rest
		}
	}
	if message == "unexpected EOF" {
		message, e.Detail = "an if, with, range, block or define has no end", ""
		e.Line = min(e.Line, strings.Count(strings.TrimRight(text, "\r\n"), "\n")+1)
	}
	e.Summary = "Invalid template syntax: " + message
	if lines := strings.SplitN(text, "\n", e.Line+1); e.Line <= len(lines) {
		line := lines[e.Line-1]
		_, e.Column = newCursor(line).seek(parse.Pos(strings.Index(line, c.left)))
	}
	return e
}
