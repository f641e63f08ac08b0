package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/reconcile/reconcile/engine/api"
)

const (
	barWidth = 10

	// A longer name pushes its own row to the right, and no other.
	maxNameWidth = 48

	maxWaitingShown = 5
)

type cell struct {
	text string
	look style
}

// statusRow is one resource: its columns, and the lines under them.
type statusRow struct {
	cells [4]cell
	notes []cell
}

// formatStatus returns the table, in which a task's resources stand under it.
func formatStatus(resources []api.Resource, now time.Time, p palette) string {
	rows := make([]statusRow, 1, 1+len(resources))
	rows[0].cells = [4]cell{{"RESOURCE", dim}, {"STATE", dim}, {"LIFE", dim}, {"NEXT", dim}}
	for _, family := range families(resources) {
		for i, r := range family {
			row := describeRow(*r, now)
			if i > 0 {
				_, name := r.Owner()
				row.cells[0].text = "  " + name
			}
			rows = append(rows, row)
		}
	}

	var widths [4]int
	for i := range rows {
		for j, c := range rows[i].cells {
			text := api.Printable(c.text)
			rows[i].cells[j].text, widths[j] = text, max(widths[j], min(utf8.RuneCountInString(text), maxNameWidth))
		}
	}
	var b strings.Builder
	for _, row := range rows {
		var line string
		for j, c := range row.cells {
			line += p.paint(c.look, c.text) + strings.Repeat(" ", 2+max(0, widths[j]-utf8.RuneCountInString(c.text)))
		}
		b.WriteString(strings.TrimRight(line, " ") + "\n")
		for _, note := range row.notes {
			b.WriteString("    " + p.paint(note.look, api.Printable(note.text)) + "\n")
		}
	}
	return b.String()
}

// formatPlaces returns what stands under the table: the folder of each task if that is
// asked for, and which engine this is.
func formatPlaces(status api.Status, folders bool, p palette) string {
	var lines []string
	for _, r := range status.Resources {
		if folders && r.Dir != "" {
			lines = append(lines, fmt.Sprintf("folder of %s: %s", r.Address, r.Dir))
		}
	}
	if e := status.Engine; e.PID != 0 {
		lines = append(lines, fmt.Sprintf("engine: version %s, pid %d", e.Version, e.PID))
	}
	if len(lines) == 0 {
		return ""
	}
	return "\n" + p.paint(dim, printableLines(strings.Join(lines, "\n"))) + "\n"
}

// families groups each task with its resources, and puts what is shared after them.
func families(resources []api.Resource) [][]*api.Resource {
	var tasks, shared [][]*api.Resource
	var rest []*api.Resource
	at := map[string]int{}
	for i := range resources {
		if r := &resources[i]; r.Kind == api.TaskKind {
			at[r.Address] = len(tasks)
			tasks = append(tasks, []*api.Resource{r})
		} else {
			rest = append(rest, r)
		}
	}
	for _, r := range rest {
		task, _ := r.Owner()
		if i, ok := at[task]; ok {
			tasks[i] = append(tasks[i], r)
		} else {
			shared = append(shared, []*api.Resource{r})
		}
	}
	return append(tasks, shared...)
}

func describeRow(r api.Resource, now time.Time) statusRow {
	looks := map[api.State]style{api.Ready: green, api.Running: green, api.Stale: yellow, api.Failed: red, api.Exited: dim, api.Stopped: dim}
	row := statusRow{cells: [4]cell{{r.Address, plain}, {string(r.State), looks[r.State]}, life(r, now), {next(r, now), plain}}}
	if r.Kind == api.TaskKind {
		row.cells[0].look, row.cells[2] = bold, cell{process(r, now), plain}
	}
	note := func(look style, label, text string) {
		if text != "" {
			row.notes = append(row.notes, cell{label + ": " + text, look})
		}
	}
	waiting := strings.Join(r.WaitingFor[:min(len(r.WaitingFor), maxWaitingShown)], ", ")
	if more := len(r.WaitingFor) - maxWaitingShown; more > 0 {
		waiting += fmt.Sprintf(" and %d more", more)
	}
	if r.Leaving {
		note(cyan, "leaving", "its job no longer has it")
	}
	note(cyan, "rotation", r.Step)
	note(cyan, "progress", r.Progress)
	for _, text := range r.Notes {
		note(cyan, "note", text)
	}
	if s := r.Socket; s != nil {
		note(dim, "socket", s.ID+" at "+s.Path)
		for _, text := range s.Summary() {
			note(dim, "streams", text)
		}
	}
	note(cyan, "owed", strings.Join(r.Owed, ", "))
	note(yellow, "waits for", waiting)
	row.notes = append(row.notes, launchNotes(r, now)...)
	for line := range strings.Lines(r.Error) {
		note(red, "error", strings.TrimSuffix(line, "\n"))
	}
	return row
}

func process(r api.Resource, now time.Time) string {
	var facts []string
	switch {
	case r.State == api.Running:
		if facts = []string{"up " + span(now.Sub(r.StartedAt))}; r.PID != 0 {
			facts = append(facts, fmt.Sprintf("pid %d", r.PID))
		}
		if r.Stopping {
			facts = append(facts, "stopping")
		} else if !r.Healthy {
			facts = append(facts, "not ready")
		}
	case r.State == api.Stopped:
		facts = append(facts, "by hand")
	case r.ExitSignal != "":
		facts = append(facts, "killed by "+r.ExitSignal)
	case r.ExitCode != nil:
		facts = append(facts, fmt.Sprintf("status %d", *r.ExitCode))
	}
	if r.Restarts == 1 {
		facts = append(facts, "1 restart")
	} else if r.Restarts > 1 {
		facts = append(facts, fmt.Sprintf("%d restarts", r.Restarts))
	}
	if r.State == api.Running {
		for _, label := range slices.Sorted(maps.Keys(r.Ports)) {
			facts = append(facts, fmt.Sprintf("%s :%d", label, r.Ports[label]))
		}
	}
	return strings.Join(facts, ", ")
}

// life returns a bar of what is left. Renewal comes at a fifth or sooner, so less
// than that is a warning.
func life(r api.Resource, now time.Time) cell {
	left := r.ExpiresAt.Sub(now)
	switch {
	case r.ExpiresAt.IsZero():
		return cell{}
	case left <= 0:
		return cell{strings.Repeat("░", barWidth) + " expired " + span(-left) + " ago", red}
	case r.IssuedAt.IsZero() || !r.IssuedAt.Before(r.ExpiresAt):
		return cell{span(left) + " left", plain}
	}
	share := min(1, float64(left)/float64(r.ExpiresAt.Sub(r.IssuedAt)))
	full, look := int(math.Ceil(share*barWidth)), plain
	if share < 0.2 {
		look = yellow
	}
	return cell{strings.Repeat("█", full) + strings.Repeat("░", barWidth-full) + " " + span(left) + " left", look}
}

func next(r api.Resource, now time.Time) string {
	what := "check"
	switch {
	case r.NextAt.IsZero():
		return ""
	case r.Kind == api.LaunchesKind && (r.Error == "" || r.State == api.Failed):
		return "launch in " + span(r.NextAt.Sub(now)) + ", at " + r.NextAt.Format("2006-01-02 15:04:05 -07:00")
	case r.Error != "" && r.Reason != "unconfirmed": // it is the port that is asked again, and sooner
		what = "retry"
	case r.Step != "":
		what = "step"
	case len(r.Owed) > 0 && len(r.WaitingFor) > 0:
		return "" // it acts when the wait ends, at no known time
	case len(r.Owed) > 0:
		what = "act"
	case r.NextAt.Equal(r.ExpiresAt):
		what = "expire"
	case !r.ExpiresAt.IsZero() && !r.Outside:
		what = "renew"
	}
	if !r.NextAt.After(now) {
		return what + " now"
	}
	return what + " in " + span(r.NextAt.Sub(now))
}

// span returns a duration in its two largest units.
func span(d time.Duration) string {
	seconds := int64(max(d, 0).Round(time.Second) / time.Second)
	units := []struct {
		name    string
		seconds int64
	}{{"d", 86400}, {"h", 3600}, {"m", 60}, {"s", 1}}
	for i, u := range units[:3] {
		if seconds < u.seconds {
			continue
		}
		text := fmt.Sprint(seconds/u.seconds, u.name)
		if rest := seconds % u.seconds / units[i+1].seconds; rest > 0 {
			text += fmt.Sprint(rest, units[i+1].name)
		}
		return text
	}
	return fmt.Sprint(seconds, "s")
}
