package ui

import (
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/api"
)

// severity orders what needs attention.
type severity int

const (
	fine severity = iota
	waiting
	degraded
	broken
)

func severityOf(r api.Resource) severity {
	switch {
	case r.State == api.Failed:
		return broken
	case r.Troubled(), r.State == api.Pending && r.Error != "":
		return degraded
	case r.State == api.Pending && r.Reason == "input_missing" && len(r.WaitingFor) > 0:
		return waiting
	}
	return fine
}

// commandsFor returns what an operator would type next, as shell commands.
func commandsFor(d api.Detail, dataDir string) []string {
	isTask := d.Kind == api.TaskKind
	reconcile := func(command string) string { return "reconcile " + command + " --data-dir " + quote(dataDir) }
	on := func(command, address string) string {
		if strings.HasPrefix(address, "-") {
			return reconcile(command) + " -- " + quote(address)
		}
		return reconcile(command) + " " + quote(address)
	}
	if isTask && d.State == api.Stopped {
		return []string{on("start", d.Address)}
	}
	if d.Kind == api.LaunchesKind && d.State == api.Stopped {
		return []string{on("start", d.Place.Job)}
	}
	if severityOf(d.Resource) == fine {
		return nil
	}

	// What merely waits has no events of its own, and `events` would refuse its address.
	events := on("events -n 20", d.Address)
	if d.Error == "" && d.Place.Task != "" {
		events = on("events -n 20", d.Place.Task)
	} else if d.Error == "" {
		events = on("status", d.Address)
	}
	output := on("logs -n 50", d.Place.Task)
	if d.External || slices.Contains(beforeStart, d.Reason) {
		output = on("events -n 20", d.Place.Task) // there are no logs to read
	}
	switch {
	case d.Reason == "reload_refused":
		return []string{reconcile("plan"), reconcile("reload")}
	case d.Reason == "disk_failing":
		return []string{"df -h " + quote(dataDir)}
	case d.Kind == api.LaunchesKind && d.Reason == "launch_failed":
		return []string{on("logs -n 50", lastFailed(d.Launches)), on("dispatch --wait", d.Place.Job)}
	case d.GaveUp && d.Place.Launch == "":
		return []string{output, on("start", d.Address)}
	case isTask, d.Kind == "check", d.Reason == "unconfirmed":
		return []string{output}
	case d.Reason == "input_missing" && d.Needs("var"):
		return []string{reconcile("var list"), events}
	case d.Reason == "unreachable" && (d.Kind == "secret" || d.Kind == "vault" || d.Outside): // no other CA is asked by its signer
		return []string{"vault status", events}
	case d.Kind == "certificate" && d.Error != "" && len(d.WaitingFor) > 0: // it sits out a back-off, which may last hours
		return []string{events, on("rotate", d.Address)}
	case d.Reason == "expired" && d.Credential():
		return []string{on("rotate", d.Address)}
	}
	return []string{events}
}

func lastFailed(launches []api.Launch) (name string) {
	for _, l := range launches {
		if l.Result == api.Unhealthy {
			name = l.Name
		}
	}
	return name
}

// beforeStart is the reasons for which a task fails without having run.
var beforeStart = []string{"input_missing", "start_refused", "denied", "job_denied"}

// quote returns text as one word of a POSIX shell.
func quote(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./@:+,"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
