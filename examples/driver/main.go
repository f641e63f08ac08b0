// Command driver is a task driver named "snippet". It runs code that is written
// in the job file, with no script file and no shell quoting:
//
//	task "report" {
//	  driver = "snippet"
//
//	  config {
//	    language = "python"
//	    code     = "import sys; print('hello,', sys.argv[1])"
//	    args     = ["world"]
//	  }
//	}
//
// Build it as reconcile-driver-snippet, and give its folder to --plugin-dir.
package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/driver/process"
)

// config is the task's config block. `reconcile validate` checks jobs against it.
type config struct {
	Language string   `json:"language"`
	Code     string   `json:"code" driver:"required"`
	Args     []string `json:"args"`

	// Interpreter replaces the language's usual program, as with a virtualenv's python.
	Interpreter string `json:"interpreter"`
}

// language says how to run code: program, before, the code, after, the arguments.
type language struct {
	program       string
	before, after []string
}

var languages = map[string]language{
	"sh":     {program: "sh", before: []string{"-c"}, after: []string{"snippet"}},
	"bash":   {program: "bash", before: []string{"-c"}, after: []string{"snippet"}},
	"python": {program: "python3", before: []string{"-u", "-c"}},
	"perl":   {program: "perl", before: []string{"-e"}, after: []string{"--"}},
	"ruby":   {program: "ruby", before: []string{"-e"}, after: []string{"--"}},
	"node":   {program: "node", before: []string{"-e"}, after: []string{"--"}},
}

// command is all that is particular to this driver. Package process does the
// rest: logs, signals, scripts, stopping, and finding tasks again after a crash.
func command(task driver.Task) (process.Command, error) {
	c := config{Language: "sh"}
	if err := task.Decode(&c); err != nil {
		return process.Command{}, err
	}
	lang, ok := languages[c.Language]
	if !ok {
		known := strings.Join(slices.Sorted(maps.Keys(languages)), ", ")
		return process.Command{}, driver.BadOption("language", "it is none of %s", known)
	}
	return process.Command{
		Path: cmp.Or(c.Interpreter, lang.program),
		Args: slices.Concat(lang.before, []string{c.Code}, lang.after, c.Args),
	}, nil
}

func main() {
	info := driver.Info{
		Name:    "snippet",
		Version: "1.0.0",
		Options: driver.OptionsOf[config](),
		Sample:  []byte(`{"code": "{{script}}"}`),

		// So `reconcile validate` finds what would otherwise fail the start.
		CheckConfig: func(task driver.Task) error {
			_, err := command(task)
			return err
		},
	}
	if err := driver.Serve(process.Plugin(info, command)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
