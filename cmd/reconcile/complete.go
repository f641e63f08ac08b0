package main

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

// bashCompletion stands in for the library's script, which needs the bash-completion
// package and evaluates the line: Tab after "> file" would empty the file.
//
//go:embed complete.bash
var bashCompletion string

// fishCompletion stands in for the library's script, which never offers a file name.
//
//go:embed complete.fish
var fishCompletion string

// shellWord matches what needs no quoting. A shell may expand the words that it is
// offered, so no other is.
var shellWord = regexp.MustCompile(`^[\w./-]+$`)

func anyResource(api.Resource) bool { return true }

// completeAddress offers those of the running engine's resources that a command takes.
func completeAddress(takes func(api.Resource) bool) cli.ShellCompleteFunc {
	return func(ctx context.Context, c *cli.Command) {
		if last := os.Args[max(0, len(os.Args)-2)]; strings.HasPrefix(last, "-") && last != "-f" {
			cli.DefaultCompleteWithFlags(ctx, c)
			return
		}
		if c.Args().First() != "" {
			return // no command takes a second address
		}
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		status, _ := engine.NewClient(dataDir(c)).Status(ctx) // with no engine there is nothing to offer
		for _, r := range status.Resources {
			if takes(r) && shellWord.MatchString(r.Address) {
				fmt.Println(r.Address)
			}
		}
	}
}

// completeTasks is completeAddress for a command that takes only tasks.
func completeTasks(takes func(api.Resource) bool) cli.ShellCompleteFunc {
	return completeAddress(func(r api.Resource) bool { return r.Kind == api.TaskKind && takes(r) })
}

// describeCompletion lists the command that prints the scripts, which is hidden by default.
func describeCompletion(c *cli.Command) {
	c.Hidden, c.Usage = false, "print a shell's completion script"
	c.Description = `  source <(reconcile completion bash)
  source <(reconcile completion zsh)
  reconcile completion fish > ~/.config/fish/completions/reconcile.fish`
	c.Command("bash").Action = printScript(bashCompletion)
	c.Command("fish").Action = printScript(fishCompletion)
	conform(c)
}

func printScript(script string) cli.ActionFunc {
	return func(context.Context, *cli.Command) error {
		_, err := fmt.Print(script)
		return err
	}
}
