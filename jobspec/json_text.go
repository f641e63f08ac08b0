package jobspec

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
)

var ruleInvalidJSON = NewRule("invalid-json", "Invalid JSON")

// jsonValue is a value of a JSON text, with its place. An object keeps its order, and its repeated keys.
type jsonValue struct {
	token json.Token // the opening delimiter of an object or an array
	rng   hcl.Range
	key   *jsonValue // of a member of an object
	items []*jsonValue
}

func (v *jsonValue) isObject() bool { return v.token == json.Delim('{') }
func (v *jsonValue) isArray() bool  { return v.token == json.Delim('[') }

// name is the key of a member.
func (v *jsonValue) name() string { return v.key.token.(string) }

// member returns the first member of an object that has a name, or nil.
func (v *jsonValue) member(name string) *jsonValue {
	for _, m := range v.items {
		if v.isObject() && m.name() == name {
			return m
		}
	}
	return nil
}

func isJSON(src []byte) bool { return bytes.HasPrefix(bytes.TrimSpace(src), []byte("{")) }

// cursor gives the positions of offsets in a text, which must not decrease.
type cursor struct {
	src []byte
	pos hcl.Pos
}

func (c *cursor) at(offset int) hcl.Pos {
	passed := c.src[c.pos.Byte:offset]
	if last := bytes.LastIndexByte(passed, '\n'); last >= 0 {
		c.pos.Line, c.pos.Column, passed = c.pos.Line+bytes.Count(passed, []byte("\n")), 1, passed[last+1:]
	}
	c.pos.Column, c.pos.Byte = c.pos.Column+utf8.RuneCount(passed), offset
	return c.pos
}

// readJSON returns nil if the text is not JSON, or is past a limit.
func readJSON(src []byte, name string, r *report) *jsonValue {
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(src, new(json.RawMessage))); ok {
		at := max(0, int(syntax.Offset)-1)
		for at > 0 && !utf8.RuneStart(src[at]) {
			at--
		}
		r.errorf(rangeAt(name, src, at), ruleInvalidJSON, "%s", explainJSON(syntax, src, at))
		return nil
	}
	decoder, c := json.NewDecoder(bytes.NewReader(src)), cursor{src, hcl.InitialPos}
	decoder.UseNumber()
	open := []*jsonValue{{}}
	var key *jsonValue
	for count := 0; ; count++ {
		start := len(src) - len(bytes.TrimLeft(src[decoder.InputOffset():], " \t\r\n,:"))
		token, err := decoder.Token()
		if err != nil { // the text is valid, so this is its end
			return open[0].items[0]
		}
		v, top := &jsonValue{token: token, rng: hcl.Range{Filename: name, Start: c.at(start), End: c.at(int(decoder.InputOffset()))}}, open[len(open)-1]
		switch number, _ := token.(json.Number); {
		case count > maxSymbols:
			r.errorf(hcl.Range{Filename: name}, ruleFileTooLarge, "A file may hold at most %d keys, values and brackets.", maxSymbols)
			return nil
		case len(open) > maxDepth:
			r.errorf(v.rng, ruleNestedTooDeeply, "Objects and arrays may nest at most %d deep.", maxDepth)
			return nil
		case hugeNumber(string(number)):
			r.errorf(v.rng, ruleNumberOutOfRange, hugeNumberDetail)
			return nil
		case token == json.Delim('}') || token == json.Delim(']'):
			top.rng.End, open = v.rng.End, open[:len(open)-1]
		case top.isObject() && key == nil:
			key = v
		default:
			if v.key, key, top.items = key, nil, append(top.items, v); v.isObject() || v.isArray() {
				open = append(open, v)
			}
		}
	}
}

// explainJSON quotes nothing of the text, where a secret may lack its quotes.
func explainJSON(err *json.SyntaxError, src []byte, at int) string {
	switch text, c := err.Error(), src[at]; {
	case strings.Contains(text, "unexpected end"):
		return "The file ends before its last object is closed."
	case strings.Contains(text, "depth"):
		return "Objects and arrays nest too deeply."
	case strings.Contains(text, "in string"), strings.Contains(text, "escape"):
		return `A string must end on its line. Write a line break as \n, a tab as \t, and a backslash as \\.`
	case (c == '}' || c == ']') && bytes.HasSuffix(bytes.TrimSpace(src[:at]), []byte(",")):
		return "JSON allows no comma after the last item."
	case c == '/' || c == '#':
		return `JSON has no comments. In a block, a member named "//" is ignored.`
	case strings.Contains(text, "after object key:value pair"), strings.Contains(text, "after array element"):
		return "A comma or a closing bracket is missing before this."
	case strings.Contains(text, "after object key"):
		return "A colon is missing before this."
	case strings.Contains(text, "after top-level value"):
		return "Nothing may follow the file's one object."
	}
	return "A key or a value is required here. Text goes in double quotes."
}

// isForAPI reports whether a text is a job as Nomad's API takes it, which is another language.
func isForAPI(root *jsonValue) bool {
	job := root.member("job")
	return root.member("Job") != nil || root.member("TaskGroups") != nil || job != nil && job.member("TaskGroups") != nil
}

// readJobJSON is readJSON for a file that must not be meant for Nomad's API.
func readJobJSON(src []byte, name string, r *report) *jsonValue {
	root := readJSON(src, name, r)
	if root != nil && isForAPI(root) {
		r.errorf(rangeAt(name, src, root.rng.Start.Byte), ruleJSONJobsAreNotSupported,
			`The file is JSON as Nomad's API takes it. Give the job's HCL source instead, or HCL's JSON syntax: {"job": {"NAME": {"group": ...}}}.`)
		return nil
	}
	return root
}

var jsonJobShape = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?s)"job"\s*:\s*[\[{].*"(group|task|signer|dynamic)"\s*:\s*[\[{]`)
})

// isJSONJob tells a job, also one that does not parse, from the other .json files of a folder.
func isJSONJob(name string, saved []byte) bool {
	src, _ := cleanText(saved, name, new(report))
	named := strings.HasSuffix(strings.ToLower(name), ".nomad.json") || strings.HasSuffix(strings.ToLower(name), ".hcl.json")
	if !named && (!bytes.Contains(src, []byte(`"job"`)) || !jsonJobShape().Match(src)) {
		return false
	}
	if !isJSON(src) {
		return named
	}
	root := readJSON(src, name, new(report))
	return root == nil || root.member("job") != nil && !isForAPI(root)
}

// formatJSON indents valid JSON by two spaces, and changes nothing else.
func formatJSON(src []byte) []byte {
	var out bytes.Buffer
	_ = json.Indent(&out, bytes.TrimSpace(src), "", "  ") // it is valid
	return append(out.Bytes(), '\n')
}
