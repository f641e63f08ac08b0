// Package docs holds the manual, and the tests that keep it in step with the code.
package docs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
)

var (
	repository = os.DirFS("..")

	codeBlock = regexp.MustCompile("(?ms)^```.*?^```")
	codeSpan  = regexp.MustCompile("`[^`\n]*`")
	link      = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInSlug = regexp.MustCompile(`[^\pL\pN_ -]`)
)

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := fs.ReadFile(repository, name)
	must.NoError(t, err)
	return string(text)
}

// anchors returns the anchors that GitHub makes from a page's headings.
func anchors(page string) map[string]bool {
	found := map[string]bool{}
	for _, m := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		slug := strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-")
		anchor := slug
		for n := 1; found[anchor]; n++ {
			anchor = fmt.Sprintf("%s-%d", slug, n)
		}
		found[anchor] = true
	}
	return found
}

func resolve(files fs.FS, from, target string) error {
	name, anchor, hasAnchor := strings.Cut(target, "#")
	if name == "" {
		name = path.Base(from)
	}
	name = path.Join(path.Dir(from), name)
	if !hasAnchor {
		_, err := fs.Stat(files, name)
		return err
	}
	page, err := fs.ReadFile(files, name)
	if err == nil && !anchors(string(page))[anchor] {
		return errors.New("no such heading")
	}
	return err
}

func brokenLinks(t *testing.T, files fs.FS, name string) (broken []string) {
	t.Helper()
	page, err := fs.ReadFile(files, name)
	must.NoError(t, err)
	prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(string(page), ""), "")
	for _, m := range link.FindAllStringSubmatch(prose, -1) {
		if !strings.Contains(m[1], "://") && resolve(files, name, m[1]) != nil {
			broken = append(broken, m[1])
		}
	}
	return broken
}

func TestEveryLinkResolves(t *testing.T) {
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		pages, err := fs.Glob(repository, pattern)
		must.NoError(t, err)
		must.SliceNotEmpty(t, pages)
		for _, page := range pages {
			test.SliceEmpty(t, brokenLinks(t, repository, page), test.Sprint(page))
		}
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	files := fstest.MapFS{
		"top.md": {Data: []byte("# Refused by `run`, twice\n## Again\n## Again\n```\n# comment\n```\n")},
		"docs/a.md": {Data: []byte("# Own\n[a](#own) [b](../top.md#refused-by-run-twice) [c](../top.md#again-1) [d](..) " +
			"[e](https://example.com/x) `f[T](x)` [g](#other) [h](top.md) [`i`](../top.md#comment)")},
	}
	must.Eq(t, []string{"#other", "top.md", "../top.md#comment"}, brokenLinks(t, files, "docs/a.md"))
}

func TestReadmeShowsTheJobThatItRuns(t *testing.T) {
	must.StrContains(t, read(t, "README.md"), "```hcl\n"+read(t, "examples/jobs/shop.hcl")+"```")
}

func TestManualListsExactlyTheReasonCodes(t *testing.T) {
	find := func(pattern, name string) (codes []string) {
		for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(read(t, name), -1) {
			codes = append(codes, m[1])
		}
		return codes
	}
	declared := find(`Reason = "(\w+)"`, "engine/internal/loop/event/reason.go")
	must.SliceNotEmpty(t, declared)
	must.SliceContainsAll(t, declared, find("(?m)^\\| `(\\w+)` \\|", "docs/reasons.md"))
}
