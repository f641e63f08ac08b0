package ui

import (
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
	case r.Troubled():
		return degraded
	case r.State == api.Pending && r.Reason == "input_missing" && len(r.WaitingFor) > 0:
		return waiting
	}
	return fine
}

// commandsFor returns what an operator would type next, as shell commands.
func commandsFor(d api.Detail, dataDir string) []string {
	reconcile := func(command string, address ...string) string {
		words := []string{"reconcile", command, "--data-dir", quote(dataDir)}
		for _, a := range address {
			if strings.HasPrefix(a, "-") {
				words = append(words, "--")
			}
			words = append(words, quote(a))
		}
		return strings.Join(words, " ")
	}
	isTask := d.Kind == api.TaskKind
	switch {
	case isTask && d.State == api.Stopped:
		return []string{reconcile("start", d.Address)}
	case severityOf(d.Resource) == fine:
		return nil
	case d.Reason == "reload_refused":
		return []string{reconcile("plan"), reconcile("reload")}
	case d.Reason == "disk_failing":
		return []string{"df -h " + quote(dataDir)}
	case isTask && d.State == api.Failed && d.NextAt.IsZero():
		return []string{reconcile("logs -n 50", d.Address), reconcile("start", d.Address)}
	case d.Reason == "input_missing" && d.Kind == "template":
		return []string{reconcile("var list"), reconcile("events -n 20", d.Address)}
	case d.Reason != "input_missing" && (isTask || d.Kind == "check"):
		return []string{reconcile("logs -n 50", d.Place.Task)}
	case d.Reason == "unreachable" && (d.Kind == "secret" || d.Kind == "vault"):
		return []string{"vault status", reconcile("events -n 20", d.Address)}
	case d.Reason == "expired" && d.Credential():
		return []string{reconcile("rotate", d.Address)}
	}
	return []string{reconcile("events -n 20", d.Address)}
}

// quote returns text as one word of a POSIX shell.
func quote(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./@:+,"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
