package jobspec

// Logs bounds what is kept of each of a task's output streams.
type Logs struct {
	MaxFiles     int
	MaxFileBytes int64
	Disabled     bool
}

var logsSchema = &blockSchema{args: "disabled:bool enabled:bool max_file_size:number max_files:number"}

func (l *loader) logs(n *node) Logs {
	if n.has("enabled") && n.has("disabled") && n.flag("enabled", true) == n.flag("disabled", false) {
		l.warnf(n.at("enabled"), ruleSettingHasNoEffect, "enabled contradicts disabled, which holds.")
	}
	return Logs{
		MaxFiles:     l.between(n, "max_files", 10, 1, unbounded),
		MaxFileBytes: int64(l.between(n, "max_file_size", 10, 1, unbounded)) << 20,
		Disabled:     n.flag("disabled", !n.flag("enabled", true)),
	}
}
