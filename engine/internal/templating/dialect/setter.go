package dialect

import (
	"regexp"
	"slices"
	"strings"
	"text/template/parse"
)

// Setters returns the places in all, which is a task's env templates in order, of those
// that a template should ask for a variable. The one whose value wins comes first. A
// template is nil if its text is not known. self is the place of the asking one, or -1.
// given reports whether a name has a value without any env template.
//
// An env template asks one below it only if that one asks no other, so that no two
// wait for each other.
func Setters(all []*Template, self int, name string, given func(name string) bool) []int {
	asksAnother := func(t *Template) bool {
		return t == nil || t.computesEnvName || slices.ContainsFunc(t.envNames, func(name string) bool {
			return !given(name) && slices.ContainsFunc(all, func(other *Template) bool { return other != t && other.maySet(name) })
		})
	}
	var setters []int
	for i, t := range slices.Backward(all) {
		if i != self && t.maySet(name) && (self < 0 || i < self || !asksAnother(t)) {
			setters = append(setters, i)
		}
	}
	return setters
}

// maySet reports whether a name could be among those that t sets as an env template.
func (t *Template) maySet(name string) bool {
	if !envName().MatchString(name) {
		return false
	}
	if t == nil {
		return true
	}
	var s nameScan
	if s.scan(t.trees[rootName].Root, true); s.computes {
		return true
	}
	if !strings.Contains(t.text, name) {
		return false
	}
	return regexp.MustCompile(`(^|[^\w./-])` + regexp.QuoteMeta(name) + `[ \t]*=`).MatchString(t.text)
}

// nameScan finds out whether an env template could set a name that its text does not spell.
type nameScan struct{ computes bool }

// scan is told whether n may begin before the "=" of a line, and returns whether it may end there.
func (s *nameScan) scan(n parse.Node, inName bool) bool {
	switch n := n.(type) {
	case *parse.ListNode:
		for _, child := range n.Nodes {
			inName = s.scan(child, inName)
		}
	case *parse.TextNode:
		line := string(n.Text)
		if at := strings.LastIndexAny(line, "\r\n"); at >= 0 {
			line, inName = line[at+1:], true
		}
		inName = inName && !strings.ContainsAny(line, "=#")
		s.computes = s.computes || inName && strings.Trim(line, blanks) != ""
	case *parse.ActionNode:
		s.computes = s.computes || inName && len(n.Pipe.Decl) == 0 || mayEndLine(n)
	case *parse.IfNode:
		return s.branch(&n.BranchNode, inName)
	case *parse.WithNode:
		return s.branch(&n.BranchNode, inName)
	case *parse.RangeNode:
		// A turn begins where the last one ended.
		after := s.branch(&n.BranchNode, inName)
		if after && !inName {
			s.scan(n.List, true)
		}
		return after
	case *parse.TemplateNode, *parse.BreakNode, *parse.ContinueNode:
		s.computes = true
	}
	return inName
}

func (s *nameScan) branch(n *parse.BranchNode, inName bool) bool {
	s.computes = s.computes || mayEndLine(n.Pipe)
	after := s.scan(n.List, inName)
	if n.ElseList != nil {
		inName = s.scan(n.ElseList, inName)
	}
	return after || inName
}

// mayEndLine reports whether a line end that is syntax could come from n.
func mayEndLine(n parse.Node) bool {
	switch n := n.(type) {
	case *parse.StringNode:
		return strings.ContainsAny(n.Text, "\r\n")
	case *parse.IdentifierNode:
		return n.Ident == "println" || n.Ident == "executeTemplate"
	}
	return slices.ContainsFunc(children(n), mayEndLine)
}
