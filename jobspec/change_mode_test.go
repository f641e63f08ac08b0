package jobspec

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestChangeModesAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"mode", inTemplate(`change_mode = "restrat" # here`), `error: did you mean "restart"?`},
		{"both spellings", inTemplate(`change_mode = "noop" # here`, "change_mode {}"), "error: Both spellings of change_mode"},
		{"splay beside the block", inTemplate(`splay = "1s" # here`, "change_mode {}"), "error: splay cannot be used together"},
		{"no change_script", inTemplate(`change_mode = "script" # here`), "error: needs a change_script block"},
		{"no command", inTemplate(`change_mode { mode = "script" } # here`), "error: needs a command"},
		{"unused signal", inTemplate(`change_signal = "hup" # here`), `warning: change_signal is used only with change_mode = "signal"`},
		{"unused script", inTemplate(`change_script { command = "x" } # here`), `warning: used only with change_mode = "script"`},
		{"unused splay", inTemplate(`change_mode { splay = "1s" } # here`), "warning: splay delays an action"},
	})
}

func TestBothSpellingsOfChangeModeAgree(t *testing.T) {
	script := ChangeMode{Mode: ModeScript, Script: Command{"reload", []string{"1"}, time.Second}, FailOnError: true}
	const settings = "command = \"reload\"\nargs = [1]\ntimeout = \"1s\"\nfail_on_error = true"
	for _, c := range []struct {
		want      ChangeMode
		spellings []string
	}{
		{ChangeMode{Mode: ModeSignal, Signal: "SIGHUP"}, []string{`change_mode = "signal"`, `change_mode { mode = "signal" }`}},
		{ChangeMode{Mode: ModeSignal, Signal: "SIGUSR1", Splay: time.Second}, []string{
			"change_mode = \"signal\"\nchange_signal = \"usr1\"\nsplay = \"1s\"", block("change_mode", `mode = "signal"`, `signal = "SigUsr1"`, `splay = "1s"`),
		}},
		{script, []string{"change_mode = \"script\"\n" + block("change_script", settings), block("change_mode", `mode = "script"`, settings)}},
	} {
		for _, spelling := range c.spellings {
			must.Eq(t, c.want, mustLoadTask(t, inTemplate(spelling)).Templates[0].Change, withoutRanges)
		}
	}
}

func TestEveryWayOfSayingNothingIsNoop(t *testing.T) {
	for _, spelling := range []string{"", `change_mode = ""`, `change_mode = "noop"`, "change_mode {}", `change_mode { mode = "noop" }`} {
		tpl := mustLoadTask(t, inTemplate(spelling)).Templates[0]
		must.Eq(t, ChangeMode{}, tpl.Change)
		must.Eq(t, spelling != "", tpl.ChangeStated)
	}
}
