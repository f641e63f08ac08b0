package dialect

import (
	"encoding/json"
	"math"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// source describes a function that reads a source.
type source struct {
	kind        query.Kind
	least, most int // arguments

	// parse fills in q, whose kind is set, from the arguments.
	parse func(q *query.Query, args []string) error

	// shape gives what the template sees, or unknown to wait for a better answer.
	shape shaper

	traits trait
}

type trait int

const (
	waits       trait = 1 << iota // an absent answer is waited for
	optional                      // an empty path reads nothing, and gives what an empty answer does
	givesSecret                   // a path that is made from its result is not shown
)

type shaper func(q query.Query, a query.Answer, args []string) (any, error)

func sourceFunctions() map[string]*function {
	const many = math.MaxInt
	sources := map[string]source{
		"file":        {query.File, 1, 1, parseName, shapeText, waits | optional | givesSecret},
		"identity":    {query.Identity, 0, 1, parseIdentity, shapeText, waits | givesSecret},
		"certificate": {query.Certificate, 1, 1, parseName, shapeCertificate, waits | givesSecret},

		"secret":       {query.VaultRead, 1, many, parseVault, shapeSecret, waits | givesSecret},
		"secretExists": {query.VaultRead, 1, 1, parseVault, shapeExists, 0},
		"secrets":      {query.VaultList, 1, 1, parseVault, shapeNames, optional},
		"pkiCert":      {query.VaultPKI, 1, many, parseVault, shapePKI, waits | givesSecret},

		"key":          {query.ConsulKey, 1, 1, parseKey, shapeText, waits | optional},
		"keyExists":    {query.ConsulKey, 1, 1, parseKey, shapeExists, optional},
		"keyOrDefault": {query.ConsulKey, 2, 2, parseKey, shapeTextOrDefault, optional},
		"ls":           {query.ConsulTree, 1, 1, parseKey, shapeLs, optional},
		"safeLs":       {query.ConsulTree, 1, 1, parseKey, nonEmpty(shapeLs), optional},
		"tree":         {query.ConsulTree, 1, 1, parseKey, shapeTree, optional},
		"safeTree":     {query.ConsulTree, 1, 1, parseKey, nonEmpty(shapeTree), optional},
		"service":      {query.ConsulService, 0, many, parseService, shapeInstances, optional},
		"services":     {query.ConsulServices, 0, 1, parseCatalog, shapeCatalog, 0},
		"node":         {query.ConsulNode, 0, 1, parseNode, shapeNode, waits},
		"nodes":        {query.ConsulNodes, 0, 1, parseNodes, shapeNodes, 0},

		"nomadVar":         {query.Variable, 1, 1, parseVariable, shapeVariable, waits | optional | givesSecret},
		"nomadVarExists":   {query.Variable, 1, 1, parseVariable, shapeExists, optional},
		"nomadVarList":     {query.VariableList, 0, 1, parseVariable, shapeVariables, 0},
		"nomadVarListSafe": {query.VariableList, 0, 1, parseVariable, nonEmpty(shapeVariables), 0},
		"nomadService":     {query.Service, 1, 3, parseRegistered, shapeRegistrations, 0},
		"nomadServices":    {query.Services, 0, 1, func(*query.Query, []string) error { return nil }, shapeCatalog, 0},
	}
	functions := make(map[string]*function, len(sources))
	for name, s := range sources {
		functions[name] = &function{source: &s}
	}
	return functions
}

// kindFor gives the kind of query that a call with n arguments makes.
func (s *source) kindFor(n int) query.Kind {
	if s.kind == query.VaultRead && n > 1 {
		return query.VaultWrite
	}
	return s.kind
}

// pathAt says which of n arguments names what is read.
func (s *source) pathAt(n int) int {
	if s.kind == query.Service {
		return n - 1
	}
	return 0
}

// affectsQuery reports whether the i'th of n arguments goes into the query.
func (s *source) affectsQuery(i, n int) bool {
	return i == s.pathAt(n) || s.kind == query.VaultRead || s.kind == query.VaultPKI
}

// query returns what a call asks, which is the zero query if it reads nothing.
func (s *source) query(args []string) (query.Query, error) {
	if s.traits&optional != 0 && (len(args) == 0 || args[0] == "" || s.kind == query.ConsulTree && args[0][0] == '@') {
		return query.Query{}, nil
	}
	q := query.Query{Kind: s.kindFor(len(args))}
	err := s.parse(&q, args)
	return q, err
}

// reply is what Input.Read said to a query. A render sticks to the first.
type reply struct {
	answer            query.Answer
	answered, awaited bool
}

func (r *run) readSource(s *source, args []operand) (any, error) {
	texts, secretPath := make([]string, len(args)), false
	for i, arg := range args {
		if n, ok := toInt(reflect.ValueOf(arg.value)); ok {
			arg.value = strconv.FormatInt(n, 10)
		}
		text, err := convert(i, arg, reflect.TypeFor[string]())
		if err != nil {
			return nil, err
		}
		texts[i] = text.String()
		secretPath = secretPath || arg.secret && i == s.pathAt(len(args))
	}
	q, err := s.query(texts)
	if err != nil {
		return nil, err
	}
	if q.Kind == "" {
		return s.shape(q, query.Answer{Absent: true}, texts)
	}
	if secretPath && r.in.Alias != nil {
		q.Alias = r.in.Alias(q)
	}
	r.touch(s.traits&givesSecret != 0)
	return r.ask(q, func(a query.Answer) (any, error) {
		if a.Absent && s.traits&waits != 0 {
			return unknown{}, nil
		}
		return s.shape(q, a, texts)
	})
}

// ask returns what shape makes of a query's answer. The query is waited for if that is unknown.
func (r *run) ask(q query.Query, shape func(query.Answer) (any, error)) (_ any, err error) {
	got, asked := r.answers[q]
	if !asked {
		if len(r.answers) == maxQueries {
			return nil, refusef("the template makes more than %d different queries", maxQueries)
		}
		if r.answers == nil {
			r.answers = map[query.Query]reply{}
		}
		if r.in.Read != nil {
			got.answer, got.answered = r.in.Read(q)
		}
	}
	var v any = unknown{}
	if got.answered {
		if v, err = shape(got.answer); err != nil {
			return nil, err
		}
	}
	if isUnknown(v) && !got.awaited {
		got.awaited = true
		r.waiting = append(r.waiting, q)
	}
	r.answers[q] = got
	return v, r.account(v)
}

const (
	errNoPath = refusal("the path is empty")
	errNoName = refusal("the name is empty")
)

func parseName(q *query.Query, args []string) error {
	if q.Path = strings.TrimSpace(args[0]); q.Path == "" {
		return errNoName
	}
	return nil
}

func parseIdentity(q *query.Query, args []string) error {
	if len(args) == 0 {
		args = []string{"default"}
	}
	return parseName(q, args)
}

// parseVault reads "PATH" "KEY=VALUE"...
func parseVault(q *query.Query, args []string) error {
	if q.Path = strings.Trim(strings.TrimSpace(args[0]), "/"); q.Path == "" {
		return errNoPath
	}
	if q.Kind == query.VaultRead || q.Kind == query.VaultList {
		return nil
	}
	data := map[string]string{}
	for i, arg := range args[1:] {
		if arg == "" { // asks for a write with no data
			continue
		}
		key, value, ok := strings.Cut(arg, "=")
		if !ok {
			return refusef("argument %d is not of the form KEY=VALUE", i+2)
		}
		data[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	encoded, err := json.Marshal(data)
	q.Args = string(encoded)
	return err
}

// errScope refuses a query that is right for Nomad, so it is no mistake.
const errScope = refusal("?ns=, ?partition=, ?peer= and the like are not supported; set CONSUL_NAMESPACE or CONSUL_PARTITION")

// parseKey reads "PATH@DATACENTER".
func parseKey(q *query.Query, args []string) error {
	q.Path, q.Datacenter, _ = strings.Cut(strings.TrimLeft(args[0], "/"), "@")
	switch {
	case strings.Contains(q.Path, "?"):
		return errScope
	case q.Path == "" && q.Kind == query.ConsulKey:
		return errNoPath
	case slices.Contains(strings.Split(q.Path, "/"), ".."):
		return refusal(`the path holds ".."`)
	}
	// Consul answers for the path without "//" and "/./".
	clean := strings.TrimPrefix(path.Clean("/"+q.Path), "/")
	if strings.HasSuffix(q.Path, "/") && clean != "" {
		clean += "/"
	}
	q.Path = clean
	return nil
}

func parseCatalog(q *query.Query, args []string) error {
	var rest string
	if rest, q.Datacenter, _ = strings.Cut(strings.Join(args, ""), "@"); strings.HasPrefix(rest, "?") {
		return errScope
	} else if rest != "" {
		return refusal(`the argument is not of the form "@DATACENTER"`)
	}
	return nil
}

// parseService reads "TAG.NAME@DATACENTER~NEAR|FILTER". The filter is applied
// to the answer, so that all filters share one query.
func parseService(q *query.Query, args []string) error {
	rest, _, _ := strings.Cut(args[0], "|")
	rest, q.Near, _ = strings.Cut(rest, "~")
	rest, q.Datacenter, _ = strings.Cut(rest, "@")
	if strings.Contains(rest, "?") {
		return errScope
	}
	if _, err := healthFilter(args); err != nil {
		return err
	}
	return parseTagged(q, rest)
}

// healthFilter lists the states that a call of service lets through.
func healthFilter(args []string) ([]string, error) {
	_, filter, _ := strings.Cut(strings.Join(args, "|"), "|")
	states := strings.FieldsFunc(filter, func(c rune) bool { return strings.ContainsRune(", |", c) })
	for _, state := range states {
		if !slices.Contains([]string{"any", "passing", "warning", "critical", "maintenance"}, state) {
			return nil, refusal("a filter must be any, passing, warning, critical or maintenance")
		}
	}
	if len(states) == 0 {
		return []string{"passing"}, nil
	}
	return states, nil
}

// parseTagged reads "TAG.NAME", at its last dot.
func parseTagged(q *query.Query, s string) error {
	if i := strings.LastIndexByte(s, '.'); i >= 0 {
		q.Tag, s = s[:i], s[i+1:]
	}
	return parseName(q, []string{s})
}

// parseRegistered reads "TAG.NAME@REGION", perhaps after a count and a key.
// There is one region, so its name is ignored.
func parseRegistered(q *query.Query, args []string) error {
	if len(args) == 2 {
		return refusal("takes a name, or a count, a key and a name")
	}
	name, _, _ := strings.Cut(args[len(args)-1], "@")
	return parseTagged(q, name)
}

// parseVariable reads "PATH@NAMESPACE.REGION".
func parseVariable(q *query.Query, args []string) error {
	name, scope, _ := strings.Cut(strings.TrimSpace(strings.Join(args, "")), "@")
	q.Namespace, _, _ = strings.Cut(scope, ".")
	if q.Kind == query.VariableList {
		q.Path = strings.TrimLeft(name, "/")
	} else if q.Path = strings.Trim(name, "/"); q.Path == "" {
		return errNoPath
	}
	return nil
}

// GivesSecret reports whether what a function returns may be a secret.
func GivesSecret(function string) bool {
	f := coreTable()[function]
	return f != nil && f.source != nil && f.source.traits&givesSecret != 0
}
