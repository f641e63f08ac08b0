package graph

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/resourcetest"
	"github.com/reconcile/reconcile/jobspec"
)

// Validate, render and a template's reads all take a declaration's word for what will be there.
func TestNodesWriteAndSetWhatWasDeclared(t *testing.T) {
	w := resourcetest.New(t)
	g := New(w.Env, Config{DataDir: "/data", IssuerKeyTTL: 24 * time.Hour})
	must.NoError(t, g.Restore(t.Context()))
	c, err := g.newCompiler(loadJobs(t, `job "j" {
  task "t" {
    driver = "d"
    identity {
      env  = true
      file = true
    }
    certificate "plain" {}
    certificate "java" {
      pkcs12 { password = "changeit" }
    }
    ca_bundle "roots" { signers = ["default"] }
    registry_auth "r" {
      registries = ["r.test"]
      username   = "me"
      identity   = "default"
    }
    template {
      data        = "{{ identity }} {{ (certificate \"plain\").Cert }}"
      destination = "local/a"
    }
  }
}`), true)
	must.NoError(t, err)
	must.NoError(t, c.compile())
	w.Loop.Apply(slices.DeleteFunc(c.specs, func(s loop.Spec) bool { return s.Kind == resource.TaskKind }))
	must.Len(t, 6, c.definitions[0].Inputs)
	for _, in := range c.definitions[0].Inputs {
		view := w.Settle(t, in.Address)
		value, ok := view.Output.(*resource.Value)
		must.True(t, ok, must.Sprint(view))
		var paths []string
		for _, f := range value.Files.List {
			paths = append(paths, f.Path)
		}
		must.SliceContainsAll(t, in.Paths, paths)
		must.Eq(t, in.EnvName, strings.Join(slices.Collect(maps.Keys(value.Env)), " "))
	}
}

func TestEveryKindDeclaresABrokenJob(t *testing.T) {
	// Each block keeps its header, and loses all its arguments.
	src := regexp.MustCompile(`(?m)^ +\w+ += .*\n`).ReplaceAllString(readTestdata(t, "every.hcl"), "")
	set, diags := jobspec.Load([]string{"-"}, jobspec.Options{Stdin: strings.NewReader(src)})
	must.True(t, diags.HasErrors())
	declared := map[string]bool{}
	for _, d := range Declare(set.Jobs[0].Groups[0].Tasks[0]) {
		declared[d.Kind] = true
		must.Positive(t, d.Range.Start.Line)
		must.SliceContainsSubset(t, d.Files, d.Public)
	}
	must.MapContainsKeys(t, declared, []string{"identity", "certificate", "ca_bundle", "vault", "registry_auth", "template"})
}
