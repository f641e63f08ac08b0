package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"text/tabwriter"
	"time"
)

// size is how much work there is, and how often it is done.
type size struct {
	few, many int // tasks
	rounds    int // of work that takes seconds
	samples   int // of work that takes milliseconds
	outputMB  int
	idle      time.Duration
	renewals  int // of each task, in the day of rotations
	hour      time.Duration
}

var full = size{few: 100, many: 1000, rounds: 5, samples: 21, outputMB: 500, idle: 30 * time.Second, renewals: 56, hour: 8 * time.Second}

type options struct {
	size
	binary string
	only   *regexp.Regexp
	peers  bool
	corpus string
}

// bench is one run of the benchmark.
type bench struct {
	options
	ctx     context.Context
	dir     string
	figures map[key]float64
	noted   map[key][]float64 // in each round so far
}

// key names a figure: what was measured, and of whom.
type key struct{ work, who string }

// measurement fills in some figures. Those of a peer name the program that it needs.
type measurement struct {
	name, program string
	run           func(*bench) error
}

var measurements = []measurement{
	{"floor", "", (*bench).floors},
	{"launch", "", (*bench).launch},
	{"start", "", (*bench).startMany},
	{"inputs", "", (*bench).startWithInputs},
	{"change", "", (*bench).changes},
	{"output", "", (*bench).output},
	{"scale", "", (*bench).scale},
	{"status", "", (*bench).status},
	{"day", "", (*bench).day},
	{"validate", "", (*bench).validate},
	{"s6", "s6-svscan", (*bench).s6},
	{"supervisord", "supervisord", (*bench).supervisord},
	{"vault-agent", "vault", (*bench).vaultAgent},
	{"nomad", "nomad", (*bench).nomad},
}

func run(ctx context.Context, w io.Writer, o options) error {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	b := &bench{options: o, ctx: ctx, dir: dir, figures: map[key]float64{}, noted: map[key][]float64{}}

	var failures []error
	for _, m := range measurements {
		if !o.only.MatchString(m.name) || ctx.Err() != nil || (m.program != "" && !b.has(m.program)) {
			continue
		}
		fmt.Fprintln(os.Stderr, "measuring", m.name)
		if err := b.measure(m); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", m.name, err))
		}
	}
	return errors.Join(append(failures, b.print(w))...)
}

// measure keeps no figure of a measurement that fails, as it may be of work half done.
func (b *bench) measure(m measurement) error {
	before := maps.Clone(b.figures)
	err := m.run(b)
	if err != nil {
		b.figures = before
	}
	return err
}

func (b *bench) has(peer string) bool {
	_, err := exec.LookPath(peer)
	if err != nil && b.peers {
		fmt.Fprintln(os.Stderr, peer, "is not on PATH, and is left out")
	}
	return err == nil && b.peers
}

// median records the median of n trials, in milliseconds.
func (b *bench) median(work, who string, n int, trial func() (time.Duration, error)) error {
	var times []time.Duration
	for range n {
		d, err := trial()
		if err != nil {
			return fmt.Errorf("%s: %w", work, err)
		}
		times = append(times, d)
	}
	slices.Sort(times)
	b.figures[key{work, who}] = times[n/2].Seconds() * 1000
	return nil
}

// note records the median of a figure over the rounds so far.
func (b *bench) note(work, who string, figure float64) {
	k := key{work, who}
	b.noted[k] = append(b.noted[k], figure)
	slices.Sort(b.noted[k])
	b.figures[k] = b.noted[k][len(b.noted[k])/2]
}

// noteMemory records what a supervisor holds for many tasks.
func (b *bench) noteMemory(s *stage, who string) {
	b.note(memoryMany, who, s.memory())
	b.note(anonymousMany, who, s.mebibytes("Pss_Anon"))
}

// The work that is measured.
const (
	us    = "reconcile"
	floor = "floor"

	firstTask     = "launch to first task, with inputs (ms)"
	startMany     = "start many tasks (ms)"
	startInputs   = "start many tasks, with inputs (ms)"
	memoryFew     = "memory, few tasks (MiB)"
	memoryMany    = "memory, many tasks (MiB)"
	anonymousMany = "the same, less mapped files (MiB)"
	idleCPU       = "idle CPU, many tasks (% of a core)"
	changeOne     = "change to signal handled (ms)"
	changeAmong   = "the same among many tasks (ms)"
	changeFew     = "one input to few tasks (ms)"
	restoreFew    = "kill -9 to few tasks restored (ms)"
	taskOutput    = "task output (ms)"
	scaleTime     = "ten times the resources: start (ms)"
	scaleMemory   = "ten times the resources: memory (MiB)"
	validateJobs  = "validate the corpus (ms)"
	slowestStatus = "slowest status while ten times many tasks start (ms)"

	dayMemory      = "a day of rotations: anonymous memory (MiB)"
	dayGoroutines  = "a day of rotations: goroutines"
	dayDescriptors = "a day of rotations: descriptors"
	dayStore       = "a day of rotations: the store (MiB)"

	aTenth  = "a tenth as many"
	aSecond = "one second"
	morning = "its second quarter"
)

// rows is what each figure is held against, and the most that the ratio should be.
var rows = []struct {
	work    string
	against key
	target  float64
}{
	{firstTask, key{firstTask, "nomad"}, 0.1},
	{firstTask, key{firstTask, floor}, 0},
	{startMany, key{startMany, floor}, 0},
	{startMany, key{startMany, "s6"}, 0.8},
	{startMany, key{startMany, "supervisord"}, 0},
	{startInputs, key{startMany, floor}, 4},
	{memoryFew, key{memoryFew, "nomad"}, 0},
	{memoryFew, key{memoryFew, vaultAgent}, 0},
	{memoryMany, key{memoryMany, "supervisord"}, 1},
	{memoryMany, key{memoryMany, "s6"}, 0},
	{anonymousMany, key{anonymousMany, "supervisord"}, 0},
	{idleCPU, key{idleCPU, "one core"}, 0.001},
	{changeOne, key{changeOne, "nomad"}, 0.1},
	{changeOne, key{changeOne, vaultAgent}, 0},
	{changeAmong, key{changeOne, "nomad"}, 0.1},
	{changeFew, key{changeFew, "nomad"}, 0.05},
	{changeFew, key{changeFew, vaultAgent}, 0},
	{restoreFew, key{restoreFew, "nomad"}, 0.08},
	{taskOutput, key{taskOutput, floor}, 1.2},
	{scaleTime, key{scaleTime, aTenth}, 9.2},
	{scaleMemory, key{scaleMemory, aTenth}, 3.4},
	{slowestStatus, key{slowestStatus, aSecond}, 1},
	{dayMemory, key{dayMemory, morning}, 1.1},
	{dayGoroutines, key{dayGoroutines, morning}, 1.1},
	{dayDescriptors, key{dayDescriptors, morning}, 1.1},
	{dayStore, key{dayStore, morning}, 1.1},
	{validateJobs, key{validateJobs, "nomad"}, 0.01},
}

func (b *bench) print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "few is %d tasks, many is %d, and the output is %d MB\n\n", b.few, b.many, b.outputMB)
	fmt.Fprintln(table, "WORK\tRECONCILE\tAGAINST\t\tRATIO\tTARGET\t")
	for _, row := range rows {
		ours, measured := b.figures[key{row.work, us}]
		theirs, compared := b.figures[row.against]
		switch {
		case !measured:
		case !compared:
			fmt.Fprintf(table, "%s\t%.4g\t%s\tnot run\t\t\t\n", row.work, ours, row.against.who)
		case row.target == 0:
			fmt.Fprintf(table, "%s\t%.4g\t%s\t%.5g\t%.3g\t\t\n", row.work, ours, row.against.who, theirs, ours/theirs)
		default:
			verdict := map[bool]string{true: "met", false: "MISSED"}[ours/theirs <= row.target]
			fmt.Fprintf(table, "%s\t%.4g\t%s\t%.5g\t%.3g\t%g\t%s\n", row.work, ours, row.against.who, theirs, ours/theirs, row.target, verdict)
		}
	}
	return table.Flush()
}
