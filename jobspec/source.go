package jobspec

import (
	"encoding/json"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"
)

// Source is one job file with all that it was loaded with. The jobs of a file share one.
type Source struct {
	set  *Set
	in   jobFile
	file *file
}

// savedSource is an encoded [Source]. Stores hold these, so a field may be added but not
// changed. What may not be UTF-8 is kept as bytes.
type savedSource struct {
	File     savedText   `json:"file"`
	Dir      []byte      `json:"dir"`
	Vars     [][]byte    `json:"vars,omitempty"`
	VarFiles []savedText `json:"var_files,omitempty"`
	Environ  [][]byte    `json:"environ,omitempty"`
	Secret   []byte      `json:"secret,omitempty"`

	// Read and Answers are what its functions saw of the file system.
	Read    map[string][]byte          `json:"read,omitempty"`
	Answers map[string]json.RawMessage `json:"answers,omitempty"`

	// Signers is those of all the files, as one may use another's.
	Signers []savedSigner `json:"signers,omitempty"`
}

type savedText struct {
	Name string `json:"name"`
	Text []byte `json:"text"`
}

type savedSigner struct {
	Name       string        `json:"name"`
	TTL        time.Duration `json:"ttl_ns,omitempty"`
	RenewAfter time.Duration `json:"renew_after_ns,omitempty"`
	KeyType    KeyType       `json:"key_type,omitempty"`
	CertFile   string        `json:"cert_file,omitempty"`
	KeyFile    string        `json:"key_file,omitempty"`
	Outside
}

// Paths returns the absolute paths of the file and of those that its functions have read.
func (s *Source) Paths() []string {
	d := s.in.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	return append([]string{filepath.Join(d.dir, filepath.Base(s.in.name))}, slices.Sorted(maps.Keys(d.contents))...)
}

// Encode returns JSON from which [Restore] makes the same jobs, whatever has become of the
// files. The same source gives the same bytes. They hold the values of sensitive variables.
func (s *Source) Encode() []byte {
	o, d := s.set.origin, s.in.disk
	saved := savedSource{File: savedText{s.in.name, s.in.src}, Dir: []byte(d.dir), Secret: s.set.uuids.secret, Signers: s.set.signers()}
	declares := func(name string) bool { return s.file.definitions["var."+name] != nil }
	for _, pair := range o.opts.Vars {
		if name, _, _ := strings.Cut(pair, "="); declares(name) {
			saved.Vars = append(saved.Vars, []byte(pair))
		}
	}
	for _, pair := range o.opts.Environ {
		key, _, _ := strings.Cut(pair, "=")
		_, inherited := s.file.inherited[key]
		if name, given := strings.CutPrefix(key, variablePrefix); inherited || (given && declares(name)) {
			saved.Environ = append(saved.Environ, []byte(pair))
		}
	}
	for _, f := range o.varFiles {
		saved.VarFiles = append(saved.VarFiles, savedText{f.name, f.src})
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	saved.Read, saved.Answers = map[string][]byte{}, map[string]json.RawMessage{}
	for path, content := range d.contents {
		saved.Read[path] = []byte(content)
	}
	for key, v := range d.answers {
		saved.Answers[key], _ = ctyjson.Marshal(v, cty.DynamicPseudoType) // a bool or a set of strings
	}
	encoded, _ := json.Marshal(saved) // it is plain data
	return encoded
}

func (s *Set) listSigners() (all []savedSigner) {
	for _, job := range s.Jobs {
		for _, x := range job.Signers {
			if !slices.ContainsFunc(all, func(seen savedSigner) bool { return seen.Name == x.Name }) {
				all = append(all, savedSigner{x.Name, x.TTL, x.RenewAfter, x.KeyType, x.CertFile, x.KeyFile, x.Outside})
			}
		}
	}
	return all
}

// Restore returns the jobs of a file from what [Source.Encode] made of it. Each has all the
// signers that it could use, and no Source.
func Restore(encoded []byte) ([]*Job, error) {
	var saved savedSource
	damaged := errors.New("the saved job file does not decode") // a decoder's message may quote a secret
	if json.Unmarshal(encoded, &saved) != nil {
		return nil, damaged
	}
	d := &disk{dir: string(saved.Dir), answers: map[string]cty.Value{}}
	for path, content := range saved.Read {
		d.keep(path, string(content))
	}
	for key, answer := range saved.Answers {
		v, err := ctyjson.Unmarshal(answer, cty.DynamicPseudoType)
		if err != nil || !v.IsWhollyKnown() || v.IsNull() {
			return nil, damaged
		}
		d.answers[key] = v
	}
	o := &origin{opts: Options{Vars: asStrings(saved.Vars), Environ: asStrings(saved.Environ)}}
	for _, f := range saved.VarFiles {
		o.varFiles = append(o.varFiles, savedFile{name: f.Name, src: f.Text})
	}

	set := &Set{origin: o, uuids: &uuids{secret: saved.Secret}}
	var r report
	l := newLoader(d, o.inherited(), set.uuids)
	l.load(jobFile{savedFile: savedFile{name: saved.File.Name, src: saved.File.Text}, disk: d}, readGiven(o, set, &r), false)
	if diags := l.file.conceal(append(l.list, r.list...)); diags.HasErrors() {
		return nil, diags
	}
	var signers []*Signer
	for _, x := range saved.Signers {
		signers = append(signers, &Signer{Name: x.Name, TTL: x.TTL, RenewAfter: x.RenewAfter, KeyType: x.KeyType, CertFile: x.CertFile, KeyFile: x.KeyFile, Outside: x.Outside})
	}
	for _, job := range l.jobs {
		job.Signers = signers
	}
	return l.jobs, nil
}

func asStrings(list [][]byte) (texts []string) {
	for _, b := range list {
		texts = append(texts, string(b))
	}
	return texts
}
