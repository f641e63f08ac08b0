package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
	"github.com/urfave/cli/v3"
)

func TestEveryCommandHasAnExampleAndIsInTheManualWithItsFlags(t *testing.T) {
	manual, err := os.ReadFile("../../docs/commands.md")
	must.NoError(t, err)
	listed := func(words string) bool { return regexp.MustCompile("`" + words + "[ `]").Match(manual) }
	var check func(prefix string, parent *cli.Command)
	check = func(prefix string, parent *cli.Command) {
		for _, c := range parent.VisibleCommands() {
			name := prefix + c.Name
			if len(c.Commands) > 0 {
				check(name+" ", c)
				continue
			}
			test.True(t, listed(name), test.Sprintf("docs/commands.md lacks %s", name))
			test.True(t, strings.Contains(c.Description, "reconcile "+name), test.Sprintf("the help of %s has no example", name))
			for _, flag := range c.VisibleFlags() {
				test.True(t, listed("--"+flag.Names()[0]), test.Sprintf("docs/commands.md lacks %s --%s", name, flag.Names()[0]))
			}
		}
	}
	check("", newApp())
}
