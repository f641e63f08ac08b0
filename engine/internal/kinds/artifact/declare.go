// Package artifact is the artifact blocks. A download is a node that the whole host shares, and
// fills a folder of the cache. Each task has one node for all its blocks, which copies from there.
package artifact

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/kinds/secretblock"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	kind         = "artifact"
	downloadKind = "download"
)

// Kind is the artifact block. The cache may be nil if no node is to be made.
func Kind(cache *Cache) resource.Kind {
	return resource.Kind{Name: kind, Declare: func(t *jobspec.Task) []resource.Declaration { return declare(cache, t) }}
}

func declare(cache *Cache, t *jobspec.Task) []resource.Declaration {
	blocks := jobspec.Blocks[jobspec.Artifact](t)
	if len(blocks) == 0 {
		return nil
	}
	d := resource.Declaration{
		Range: blocks[0].Range, Change: restart(),
		InTree: func(rel string) bool {
			return slices.ContainsFunc(blocks, func(a *jobspec.Artifact) bool { return a.Covers(rel) })
		},
		Fields: func(s fields.Sheet) {
			for i, a := range blocks {
				describe(s, fmt.Sprintf("artifact[%d].", i), a)
			}
		},
		NewNode: func(env *resource.Env, t *resource.Task, address loop.Address) loop.Node {
			return &node{Output: resource.NewOutput[placement](env, t, address), cache: cache, written: blocks, blocks: blocks}
		},
	}
	for _, a := range blocks {
		d.Needs = append(d.Needs, resource.Need{Query: query.Query{Kind: downloadKind, Path: cmp.Or(a.Download.String(), "(computed)")}, At: a.Range})
	}
	for _, secret := range secretsOf(t, blocks) {
		d.Needs = append(d.Needs, resource.Need{Query: query.Query{Kind: query.Kind(secretblock.Kind.Name), Path: secret.Name}, At: secret.Range})
	}
	return []resource.Declaration{d}
}

func restart() jobspec.ChangeMode { return jobspec.ChangeMode{Mode: jobspec.ModeRestart} }

func describe(s fields.Sheet, at string, a *jobspec.Artifact) {
	if strings.ContainsAny(a.Source, "@?#") {
		s.Hide(at+"source", a.Source)
	} else {
		s.Text(at+"source", a.Source)
	}
	for name, value := range a.Options {
		if slices.Contains([]string{"archive", "checksum", "depth", "filename", "ref"}, name) && !strings.HasPrefix(value, "file:") {
			s.Text(at+"options."+name, value)
		} else {
			s.Hide(at+"options."+name, value)
		}
	}
	for name, value := range a.Download.Headers {
		s.Hide(at+"headers."+name, value)
	}
	if s.Text(at+"destination", a.Destination); a.AsFile {
		s.Plain(at+"mode", "file")
	}
	s.Flag(at+"chown", a.Chown)
	s.Flag(at+"insecure", a.Download.Insecure)
	s.Plain(at+"max_size", size(a.Download.MaxSize))
}
