package main

import (
	"bufio"
	"fmt"
	"hash/fnv"
	"os"
	"regexp"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/reconcile/reconcile/engine/api"
)

// flushDelay gathers a flood of task output into large writes.
const flushDelay = 10 * time.Millisecond

// maxPrefixes bounds a cache that would otherwise keep every name that a task has had.
const maxPrefixes = 4096

// console shows a run: what tasks write on standard output, and what the engine
// does on standard error.
type console struct {
	log            hclog.Logger
	json           bool
	stdout, stderr *stream
	out, err       palette

	mu       sync.Mutex
	output   *bufio.Writer
	flushing bool
	prefixes map[string]string
}

// newConsole returns a console whose log and reports never wait for a reader. Events and
// task output do, until leaving is closed.
func newConsole(level hclog.Level, json bool, leaving <-chan struct{}) *console {
	stdout, stderr := newStream(os.Stdout, leaving), newStream(os.Stderr, leaving)
	return &console{
		log: hclog.New(&hclog.LoggerOptions{Level: level, JSONFormat: json, Output: stderr}), stdout: stdout, stderr: stderr,
		json: json, out: paletteFor(os.Stdout), err: paletteFor(os.Stderr),
		output: bufio.NewWriterSize(paced{stdout}, batchSize), prefixes: map[string]string{},
	}
}

// eventLook returns how much an event matters, and how it is shown.
func eventLook(e api.Event) (hclog.Level, style) {
	switch e.Type {
	case "failed":
		return hclog.Error, red
	case "warning", "waiting", "repaired":
		return hclog.Warn, yellow
	case "started", "restored", "recovered", "ready":
		return hclog.Info, green
	case "signalled", "restarted", "scripted":
		return hclog.Info, cyan
	}
	return hclog.Info, plain
}

func (c *console) event(e api.Event) {
	c.stderr.awaitRoom()
	if n := c.stderr.takeDropped(); n > 0 {
		c.log.Warn("some messages were not shown: the output could not keep up", "count", n)
	}
	level, look := eventLook(e)
	switch {
	case level < c.log.GetLevel():
	case c.json:
		c.log.Log(level, e.Message, "type", e.Type, "reason", e.Reason, "address", e.Address, "causes", append([]string{}, e.Causes...))
	default:
		fmt.Fprintln(c.stderr, c.err.paint(dim, e.Time.Format(time.TimeOnly)), c.err.paint(look, api.Printable(e.Message)))
	}
}

// colours matches the colour codes in what a task writes, which are left out.
var colours = regexp.MustCompile("\x1b\\[[0-9;]*m")

func (c *console) line(o api.Output) {
	if c.json {
		stream := "stdout"
		if o.Stderr {
			stream = "stderr"
		}
		if c.stderr.awaitRoom(); !c.stderr.isAbandoned() {
			c.log.Info(string(o.Text), "type", "output", "task", o.Task, "stream", stream)
		}
		return
	}
	text := taskText(o.Text)

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, part := range []string{c.prefix(o.Task), text, "\n"} {
		_, _ = c.output.WriteString(part) // the logs have it all, whoever is listening here
	}
	if !c.flushing {
		c.flushing = true
		time.AfterFunc(flushDelay, c.flush)
	}
}

func (c *console) prefix(task string) string {
	if c.prefixes[task] == "" {
		if len(c.prefixes) >= maxPrefixes {
			clear(c.prefixes)
		}
		h := fnv.New32a()
		_, _ = h.Write([]byte(task)) // never fails
		shades := []style{"34", "35", "36", "94", "95", "96"}
		c.prefixes[task] = c.out.paint(shades[h.Sum32()%uint32(len(shades))], api.Printable(task)+" |") + " "
	}
	return c.prefixes[task]
}

func (c *console) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flushing = false
	_ = c.output.Flush()
}

// close waits for the readers to take what is left.
func (c *console) close() {
	var both sync.WaitGroup
	both.Go(c.stderr.flush)
	c.flush()
	c.stdout.flush()
	both.Wait()
}

func (c *console) report(r api.Report) {
	if !c.json {
		_ = c.err.writeReport(c.stderr, r) // there is nowhere else to say so
		return
	}
	for _, d := range r.Diagnostics {
		level := map[string]hclog.Level{"error": hclog.Error, "warning": hclog.Warn}[string(d.Severity)]
		c.log.Log(max(level, hclog.Info), d.Summary, "type", "diagnostic", "detail", d.Detail, "file", d.Range.Filename, "line", d.Range.Start.Line)
	}
}
