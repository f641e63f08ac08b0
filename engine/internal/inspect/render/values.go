package render

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

// Values stand in for sources. Each field is named for the function that reads it,
// and is keyed by that function's argument.
type Values struct {
	Env          map[string]string            `yaml:"env"`
	File         map[string]string            `yaml:"file"`
	Identity     map[string]string            `yaml:"identity"`
	Certificate  map[string]map[string]string `yaml:"certificate"`
	Secret       map[string]map[string]any    `yaml:"secret"`
	Key          map[string]string            `yaml:"key"`
	Service      map[string][]Instance        `yaml:"service"`
	NomadVar     map[string]map[string]string `yaml:"nomadVar"`
	NomadService map[string][]Instance        `yaml:"nomadService"`
}

const functions = "env, file, identity, certificate, secret, key, service, nomadVar and nomadService"

// Instance is one instance of a service.
type Instance struct {
	Address string            `yaml:"address"`
	Port    int               `yaml:"port"`
	Tags    []string          `yaml:"tags"`
	Meta    map[string]string `yaml:"meta"`
}

// maxValuesBytes is the size of the largest file of values.
const maxValuesBytes = 8 << 20

// ReadFile adds the values in a YAML or JSON file, which may be a pipe.
func (v *Values) ReadFile(name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	raw, err := io.ReadAll(io.LimitReader(f, maxValuesBytes+1))
	if err != nil {
		return err
	} else if len(raw) > maxValuesBytes {
		return fmt.Errorf("the file is larger than %d MiB", maxValuesBytes>>20)
	}
	if raw, err = jobspec.DecodeText(raw); err != nil {
		return err
	}
	return v.decode(raw)
}

func (v *Values) decode(raw []byte) error {
	decoder := yaml.NewDecoder(bytes.NewReader(raw))
	decoder.KnownFields(true)
	err := decoder.Decode(v)
	if _, ok := errors.AsType[*yaml.TypeError](err); ok {
		// The decoder's own words quote the value, which may be secret.
		var doc yaml.Node
		if yaml.Unmarshal(raw, &doc) == nil {
			if err := mismatch(doc.Content[0], reflect.TypeFor[Values]()); err != nil {
				return err
			}
		}
		return errors.New("its values do not have the form that their functions take")
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// Set adds one value, written FUNCTION:NAME=VALUE or FUNCTION:NAME:FIELD=VALUE.
// Its errors do not repeat the value.
func (v *Values) Set(setting string) error {
	target, value, hasValue := strings.Cut(setting, "=")
	function, name, _ := strings.Cut(target, ":")
	if !hasValue || name == "" {
		return errors.New("write FUNCTION:NAME=VALUE, as in key:app/port=8080")
	}
	texts := map[string]*map[string]string{"env": &v.Env, "file": &v.File, "identity": &v.Identity, "key": &v.Key}
	if into := texts[function]; into != nil {
		put(into, name, value)
		return nil
	}
	if into := map[string]*map[string][]Instance{"service": &v.Service, "nomadService": &v.NomadService}[function]; into != nil {
		host, port, err := net.SplitHostPort(value)
		number, bad := strconv.ParseUint(port, 10, 16)
		if err != nil || bad != nil {
			return fmt.Errorf("write %s=HOST:PORT", target)
		}
		put(into, name, append((*into)[name], Instance{Address: host, Port: int(number)}))
		return nil
	}
	into := map[string]*map[string]map[string]string{"certificate": &v.Certificate, "nomadVar": &v.NomadVar}[function]
	colon := strings.LastIndexByte(name, ':')
	switch {
	case into == nil && function != "secret":
		return fmt.Errorf("values are given for %s", functions)
	case colon < 1 || colon == len(name)-1:
		return fmt.Errorf("write %s:NAME:FIELD=VALUE", function)
	}
	name, field := name[:colon], name[colon+1:]
	if into == nil {
		put(&v.Secret, name, nested(v.Secret[name], field, value))
		return nil
	}
	fields := (*into)[name]
	put(&fields, field, value)
	put(into, name, fields)
	return nil
}

func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}

// nested sets a field such as "data.password".
func nested(m map[string]any, field, value string) map[string]any {
	if head, rest, deeper := strings.Cut(field, "."); deeper {
		inner, _ := m[head].(map[string]any)
		put(&m, head, any(nested(inner, rest, value)))
	} else {
		put(&m, field, any(value))
	}
	return m
}

// ofBlock replies to a query for one of a task's blocks, with stand-ins where no value was given.
func (v *Values) ofBlock(b *outline.Block) query.Answer {
	switch query.Kind(b.Kind) {
	case query.Identity:
		return query.Answer{Text: []byte(cmp.Or(v.Identity[b.Name], standIn(b, "")))}
	case query.Certificate:
		part := func(name string) string { return cmp.Or(v.Certificate[b.Name][name], standIn(b, name)) }
		return query.Answer{Certificate: &query.Keypair{Cert: part("Cert"), Key: part("Key"), CA: part("CA")}}
	default:
		return query.Answer{Text: []byte(standIn(b, ""))}
	}
}

// answer replies to a query for anything but a file or a block, and says whether a value was given for it.
func (v *Values) answer(q query.Query) (a query.Answer, given bool, err error) {
	switch q.Kind {
	case query.VaultRead, query.VaultWrite, query.VaultPKI:
		path, _, _ := strings.Cut(q.Path, "?")
		if data, ok := lookup(v.Secret, path); ok {
			a.Secret = &query.Secret{}
			if a.Secret.Data, err = json.Marshal(data); err != nil {
				return a, true, fmt.Errorf("the value of secret %s does not fit JSON, as Vault's would", path)
			}
		}
		a.Absent = a.Secret == nil
	case query.VaultList:
		for _, path := range under(v.Secret, q.Path+"/") {
			rest := strings.TrimPrefix(strings.Trim(path, "/"), q.Path+"/")
			a.Names = append(a.Names, strings.SplitAfter(rest, "/")[0])
		}
		a.Names = slices.Compact(a.Names)
		return a, a.Names != nil, nil
	case query.ConsulKey:
		text, ok := lookup(v.Key, q.Path)
		a.Text, a.Absent = []byte(text), !ok
	case query.ConsulTree:
		for _, path := range under(v.Key, q.Path) {
			a.Pairs = append(a.Pairs, query.Pair{Path: strings.TrimLeft(path, "/"), Value: []byte(v.Key[path])})
		}
		return a, a.Pairs != nil, nil
	case query.Variable:
		items, ok := lookup(v.NomadVar, q.Path)
		if a.Absent = !ok; ok {
			a.Variable = &query.Var{Path: q.Path, Items: items}
		}
	case query.VariableList:
		for _, path := range under(v.NomadVar, q.Path) {
			a.Variables = append(a.Variables, query.Var{Path: strings.Trim(path, "/")})
		}
		return a, a.Variables != nil, nil
	case query.ConsulNode, query.ConsulNodes:
		a.Nodes = []query.Node{{Node: cmp.Or(q.Path, "localhost"), Address: "127.0.0.1", Datacenter: cmp.Or(q.Datacenter, "dc1")}}
	default:
		return v.services(q)
	}
	return a, !a.Absent, nil
}

func (v *Values) services(q query.Query) (a query.Answer, given bool, err error) {
	from := v.NomadService
	if q.Kind == query.ConsulService || q.Kind == query.ConsulServices {
		from = v.Service
	}
	if q.Kind == query.ConsulServices || q.Kind == query.Services {
		for _, name := range under(from, "") {
			var tags []string
			for _, in := range from[name] {
				tags = append(tags, in.Tags...)
			}
			slices.Sort(tags)
			a.Catalog = append(a.Catalog, query.CatalogEntry{Name: name, Tags: slices.Compact(tags)})
		}
		return a, a.Catalog != nil, nil
	}
	if q.Kind == query.Service {
		q.Path, q.Tag = q.Service(under(from, ""))
	}
	instances, given := from[q.Path]
	for i, in := range instances {
		switch id := fmt.Sprintf("%s-%d", q.Path, i); {
		case q.Tag != "" && !slices.Contains(in.Tags, q.Tag):
		case q.Kind == query.ConsulService:
			a.Instances = append(a.Instances, query.Instance{
				ID: id, Name: q.Path, Address: in.Address, Port: in.Port, Tags: in.Tags, Meta: in.Meta, Status: "passing", Node: id, NodeAddress: in.Address,
				Weights: query.Weights{Passing: 1, Warning: 1},
			})
		default:
			a.Registrations = append(a.Registrations, query.Registration{ID: id, Name: q.Path, Address: in.Address, Port: in.Port, Tags: in.Tags, Node: id, Namespace: "default"})
		}
	}
	return a, given, nil
}

// lookup finds a path that may have been written with a slash in front, as in a template.
func lookup[V any](m map[string]V, path string) (V, bool) {
	if value, ok := m[path]; ok {
		return value, true
	}
	value, ok := m["/"+path]
	return value, ok
}

// under lists, in order, the paths that start with a prefix.
func under[V any](m map[string]V, prefix string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m)), func(path string) bool { return !strings.HasPrefix(strings.TrimLeft(path, "/"), prefix) })
}

// howToGive returns the argument of --set that would answer a query.
func howToGive(q query.Query) string {
	switch q.Kind {
	case query.VaultRead, query.VaultWrite, query.VaultPKI:
		path, _, _ := strings.Cut(q.Path, "?")
		return "secret:" + path + ":FIELD=VALUE"
	case query.File:
		return "file:" + q.Path + "=TEXT"
	case query.ConsulKey:
		return "key:" + q.Path + "=VALUE"
	case query.ConsulTree:
		return "key:" + strings.TrimSuffix(q.Path, "/") + "/NAME=VALUE"
	case query.VariableList:
		return "nomadVar:" + q.Path + "NAME:FIELD=VALUE"
	default:
		return "nomadVar:" + q.Path + ":FIELD=VALUE"
	}
}
