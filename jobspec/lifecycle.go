package jobspec

// Hook places a task before or after its group's main tasks.
type Hook string

// The lifecycle hooks. A main task has none.
const (
	Main      Hook = ""
	Prestart  Hook = "prestart"
	Poststart Hook = "poststart"
	Poststop  Hook = "poststop"
)

// Lifecycle is a task's lifecycle block.
type Lifecycle struct {
	Hook    Hook
	Sidecar bool
}

var lifecycleSchema = &blockSchema{args: "hook:prestart|poststart|poststop sidecar:bool"}

func (l *loader) lifecycle(n *node) Lifecycle {
	c := Lifecycle{Hook: Hook(n.word("hook", "")), Sidecar: n.flag("sidecar", false)}
	if c.Sidecar && !n.has("hook") {
		l.warnf(n.at("sidecar"), ruleSettingHasNoEffect, "sidecar needs a hook. Without one this is a main task.")
		c.Sidecar = false
	}
	return c
}
