package dialect

import (
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/query"
)

// source describes a function that reads a source.
type source struct {
	kind        query.Kind
	least, most int // arguments

	// parse fills in q, whose kind is set, from the arguments.
	parse func(q *query.Query, args []string) error

	// shape gives what the template sees, or unknown to wait for a better answer.
	shape shaper

	// waits says that an absent answer is waited for.
	waits bool
}

type shaper func(q query.Query, a query.Answer, args []string) (any, error)

func sourceFunctions() map[string]*function {
	const many = math.MaxInt
	sources := map[string]source{
		"file":        {query.File, 1, 1, parseName, shapeText, true},
		"identity":    {query.Identity, 0, 1, parseIdentity, shapeText, true},
		"certificate": {query.Certificate, 1, 1, parseName, shapeCertificate, true},

		"secret":       {query.VaultRead, 1, many, parseVault, shapeSecret, true},
		"secretExists": {query.VaultRead, 1, 1, parseVault, shapeExists, false},
		"secrets":      {query.VaultList, 1, 1, parseVault, shapeNames, false},
		"pkiCert":      {query.VaultPKI, 1, many, parseVault, shapePKI, true},

		"key":          {query.ConsulKey, 1, 1, parseKey, shapeText, true},
		"keyExists":    {query.ConsulKey, 1, 1, parseKey, shapeExists, false},
		"keyOrDefault": {query.ConsulKey, 2, 2, parseKey, shapeTextOrDefault, false},
		"ls":           {query.ConsulTree, 1, 1, parseKey, shapeLs, false},
		"safeLs":       {query.ConsulTree, 1, 1, parseKey, nonEmpty(shapeLs), false},
		"tree":         {query.ConsulTree, 1, 1, parseKey, shapeTree, false},
		"safeTree":     {query.ConsulTree, 1, 1, parseKey, nonEmpty(shapeTree), false},
		"service":      {query.ConsulService, 1, many, parseService, shapeInstances, false},
		"services":     {query.ConsulServices, 0, 1, parseCatalog, shapeCatalog, false},

		"nomadVar":         {query.Variable, 1, 1, parseVariable, shapeVariable, true},
		"nomadVarExists":   {query.Variable, 1, 1, parseVariable, shapeExists, false},
		"nomadVarList":     {query.VariableList, 0, 1, parseVariable, shapeVariables, false},
		"nomadVarListSafe": {query.VariableList, 0, 1, parseVariable, nonEmpty(shapeVariables), false},
		"nomadService":     {query.Service, 1, 3, parseRegistered, shapeRegistrations, false},
		"nomadServices":    {query.Services, 0, 1, func(*query.Query, []string) error { return nil }, shapeCatalog, false},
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

// affectsQuery reports whether the i'th of n arguments goes into the query.
func (s *source) affectsQuery(i, n int) bool {
	switch s.kind {
	case query.ConsulKey, query.ConsulService:
		return i == 0
	case query.Service:
		return i == n-1
	}
	return true
}

func (s *source) query(args []string) (query.Query, error) {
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
	texts := make([]string, len(args))
	for i, arg := range args {
		if n, ok := toInt(reflect.ValueOf(arg.value)); ok {
			arg.value = strconv.FormatInt(n, 10)
		}
		text, err := convert(i, arg, reflect.TypeFor[string]())
		if err != nil {
			return nil, err
		}
		texts[i] = text.String()
	}
	q, err := s.query(texts)
	if err != nil {
		return nil, err
	}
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
	if got.answered && (!got.answer.Absent || !s.waits) {
		if v, err = s.shape(q, got.answer, texts); err != nil {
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

// These two refuse queries that are right for Nomad, so they are no mistakes.
const (
	errScope     = refusal("?ns=, ?partition=, ?peer= and the like are not supported; set CONSUL_NAMESPACE or CONSUL_PARTITION")
	errNamespace = refusal("variables have no namespaces here; put the namespace in the path")
)

// parseKey reads "PATH@DATACENTER".
func parseKey(q *query.Query, args []string) error {
	q.Path, q.Datacenter, _ = strings.Cut(strings.TrimLeft(args[0], "/"), "@")
	switch {
	case strings.Contains(q.Path, "?"):
		return errScope
	case q.Path == "" && q.Kind == query.ConsulKey:
		return errNoPath
	}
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

// parseTagged reads "TAG.NAME". Only the tag may hold dots.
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
	path, scope, _ := strings.Cut(strings.TrimSpace(strings.Join(args, "")), "@")
	if namespace, _, _ := strings.Cut(scope, "."); namespace != "" && namespace != "default" {
		return errNamespace
	}
	if q.Kind == query.VariableList {
		q.Path = strings.TrimLeft(path, "/")
	} else if q.Path = strings.Trim(path, "/"); q.Path == "" {
		return errNoPath
	}
	return nil
}
