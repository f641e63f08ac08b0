package jobspec

import (
	"cmp"
	"time"

	"github.com/hashicorp/hcl/v2"
)

// Mode is what a task gets when one of its inputs changes.
type Mode string

// The change modes. Every way of saying nothing is read as Noop.
const (
	Noop        Mode = ""
	ModeSignal  Mode = "signal"
	ModeRestart Mode = "restart"
	ModeScript  Mode = "script"
	ModeReload  Mode = "reload"
)

// ChangeMode is a change_mode in either spelling. Fields that do not apply to
// the mode are zero, so a noop is always the zero value.
type ChangeMode struct {
	Mode        Mode
	Signal      string // canonical, as "SIGHUP"
	Script      Command
	FailOnError bool
	Splay       time.Duration
	Range       hcl.Range
}

// Command is a program to run, with a limit on how long it may take.
type Command struct {
	Command string
	Args    []string
	Timeout time.Duration
}

const changeModeArgs = "change_mode:noop|restart|signal|script|reload change_signal:signal splay:duration"

var changeModeBlocks = []nested{{"change_mode", changeModeSchema}, {"change_script", changeScriptSchema}}

var changeModeSchema = &blockSchema{
	args: "mode:noop|restart|signal|script|reload signal:signal command args:texts timeout:duration fail_on_error:bool splay:duration",
}

var changeScriptSchema = &blockSchema{args: "+command args:texts timeout:duration fail_on_error:bool !run_on_first_render:bool"}

var (
	ruleBothSpellingsOfChangeMode = NewRule("both-spellings-of-change-mode", "Both spellings of change_mode")
	ruleMissingScript             = NewRule("missing-script", "Missing script")
)

// changeStated reports whether a block says anything about its change_mode.
func changeStated(n *node) bool { return n.attr("change_mode") != nil || n.block("change_mode") != nil }

// changeMode reads either spelling.
func (d *decoder) changeMode(n *node) ChangeMode {
	// The spellings differ only in where each setting is, and in two names.
	settings, script, modeName, signalName := n, n.block("change_script"), "change_mode", "change_signal"
	if b := n.block("change_mode"); b != nil {
		d.checkOneSpelling(n, b)
		settings, script, modeName, signalName = b, b, "mode", "signal"
	}
	if settings.attr(modeName).failed() {
		return ChangeMode{}
	}
	mode := settings.word(modeName, "noop")
	if mode != "signal" && settings.attr(signalName).usable() {
		d.warnf(settings.at(signalName), ruleSettingHasNoEffect, "%s is used only with %s = \"signal\".", signalName, modeName)
	}
	if mode != "script" {
		for _, name := range []string{"command", "args", "timeout", "fail_on_error"} {
			if script.has(name) {
				d.warnf(script.at(name), ruleSettingHasNoEffect, "%s is used only with %s = \"script\".", name, modeName)
				break
			}
		}
	}
	if mode == "noop" {
		if settings.duration("splay", 0) > 0 {
			d.warnf(settings.at("splay"), ruleSettingHasNoEffect, "splay delays an action, and with this change_mode there is none.")
		}
		return ChangeMode{}
	}

	c := ChangeMode{Mode: Mode(mode), Splay: settings.duration("splay", 0), Range: settings.at(modeName)}
	switch c.Mode {
	case ModeSignal:
		c.Signal = settings.word(signalName, "SIGHUP")
	case ModeScript:
		if script == nil && !n.partial {
			d.errorf(c.Range, ruleMissingScript, "change_mode = \"script\" needs a change_script block.")
		} else if script == settings && !script.has("command") {
			d.errorf(c.Range, ruleMissingScript, "mode = \"script\" needs a command.")
		}
		c.Script, c.FailOnError = d.command(script), script.flag("fail_on_error", false)
	}
	return c
}

func (d *decoder) checkOneSpelling(n, block *node) {
	const detail = "%s cannot be used together with the change_mode block at %s. Put every setting in the block."
	for _, name := range []string{"change_mode", "change_signal", "splay"} {
		if a := n.attr(name); a != nil {
			d.errorf(a.nameRange, ruleBothSpellingsOfChangeMode, detail, name, place(block.rng))
		}
	}
	if b := n.block("change_script"); b != nil {
		d.errorf(b.rng, ruleBothSpellingsOfChangeMode, detail, b.name, place(block.rng))
	}
}

func (d *decoder) command(n *node) Command {
	return Command{
		Command: d.text(n, "command", forInputs),
		Args:    d.texts(n, "args", forInputs),
		Timeout: cmp.Or(n.duration("timeout", 0), 5*time.Second),
	}
}
