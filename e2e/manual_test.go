package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// shownOutput matches what a page shows, with any numbers and spacing, and any text for "...".
func shownOutput(shown string) *regexp.Regexp {
	pattern := regexp.QuoteMeta(strings.TrimSpace(shown))
	pattern = regexp.MustCompile(`\s*\\\.\\\.\\\.\s*`).ReplaceAllLiteralString(pattern, ".*")
	pattern = regexp.MustCompile(`\d+(\\\.\d+s)?`).ReplaceAllLiteralString(pattern, `[\d.]+s?`)
	return regexp.MustCompile(`(?s)^\s*` + regexp.MustCompile(`\s+`).ReplaceAllLiteralString(pattern, `\s+`) + `\s*$`)
}

func TestBadDeployGoesAsTheManualShows(t *testing.T) {
	t.Parallel()
	path := filepath.Dir(binary) + ":" + filepath.Dir(servers.Require(t, "nginx")) + ":/usr/bin:/bin"
	s := newSite(t)
	s.env = []string{"PATH=" + path}
	s.write("examples/jobs/roll.hcl", operateSource(t, "examples/jobs/roll.hcl"))
	_, section, _ := strings.Cut(operateSource(t, "docs/operations.md"), "\n## A bad deploy\n")
	section, _, _ = strings.Cut(section, "\n## ")

	steps := regexp.MustCompile("(?m)^\\$ (.*)\n((?:[^$`\n].*\n)*)").FindAllStringSubmatch(section, -1)
	must.Greater(t, 10, len(steps))
	for _, step := range steps {
		line, shown := step[1], step[2]
		cmd := exec.Command("sh", "-c", line)
		cmd.Dir, cmd.Env = s.dir, s.command().Env
		output, err := cmd.CombinedOutput()
		must.NoError(t, err, must.Sprintf("%s\n%s", line, output))
		if shown != "" {
			must.RegexMatch(t, shownOutput(shown), string(output), must.Sprint(line))
		}
		if strings.HasSuffix(line, "&") {
			for i := range 4 {
				s.await(fmt.Sprintf("roll/web.%d/nginx", i), "is healthy", func(r api.Resource) bool { return r.Healthy })
			}
		}
	}
}
