package task

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

var update = flag.Bool("update", false, "rewrite the transcripts in testdata")

// A transcript is the body of a job, a line "--", and lines that begin with "> ". Each of
// those changes the world, and is followed by what the task "t" then does.
func TestTranscripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	must.NoError(t, err)
	must.SliceNotEmpty(t, files)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			want, err := os.ReadFile(file)
			must.NoError(t, err)
			job, script, _ := strings.Cut(string(want), "--\n")
			s := newStage(t, job)
			s.out.WriteString(job + "--\n")
			for line := range strings.Lines(script) {
				if words, ok := strings.CutPrefix(line, "> "); ok {
					s.out.WriteString(line)
					s.play(words)
				} else if !strings.HasPrefix(line, "  ") {
					s.out.WriteString(line)
				}
			}
			if *update {
				must.NoError(t, os.WriteFile(file, []byte(s.out.String()), 0o644))
			} else {
				must.Eq(t, string(want), s.out.String())
			}
		})
	}
}

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// stage is the world of one machine.
type stage struct {
	t   *testing.T
	out strings.Builder

	facts
	machine machine
	stored  record
	ids     int

	process  *driver.Status // as the driver knows it
	failing  map[string]error
	peers    map[loop.Address]resource.TaskState
	verdicts map[loop.Address]*resource.Health
	noTurn   bool
	stubborn bool
	holders  []loop.Address
}

func newStage(t *testing.T, job string) *stage {
	s := &stage{t: t, failing: map[string]error{}, peers: map[loop.Address]resource.TaskState{}, verdicts: map[loop.Address]*resource.Health{}}
	s.facts = facts{now: epoch, def: defineIn(t, job), label: "t", bootID: "1", pacing: resource.Patient{}, chance: s, graph: s}
	return s
}

func (s *stage) UUID() string      { s.ids++; return strconv.Itoa(s.ids) }
func (s *stage) Fraction() float64 { return 0 }

func (s *stage) peer(a loop.Address) resource.TaskState { return s.peers[a] }
func (s *stage) health(a loop.Address) *resource.Health { return s.verdicts[a] }
func (*stage) busy(loop.Address) bool                   { return false }

func (s *stage) portHolders(int) []loop.Address { return s.holders }
func (s *stage) settled() bool                  { return true }
func (s *stage) settledAt(loop.Address) bool    { return true }

func (s *stage) value(a loop.Address) loop.Input[resource.Value] {
	for _, in := range s.inputs {
		if in.Address == a {
			return in.current
		}
	}
	return loop.Input[resource.Value]{}
}

// specOf returns the digest of a task that "t" starts or stops after.
func (s *stage) specOf(name string) string {
	peers := slices.Clone(s.def.order.stopAfter)
	for _, g := range s.def.order.startAfter {
		peers = append(peers, g.Definition)
	}
	return peers[slices.IndexFunc(peers, func(d *Definition) bool { return d.Task.Spec.Name == name })].digest()
}

func (s *stage) input(name string) *loop.Input[resource.Value] {
	for i, in := range s.inputs {
		if in.Address.Parts().Name == name {
			return &s.inputs[i].current
		}
	}
	s.t.Fatalf("there is no input %q", name)
	return nil
}

// play makes the changes of each line, which semicolons part, and runs the machine after it.
func (s *stage) play(lines ...string) {
	for _, line := range lines {
		for words := range strings.SplitSeq(line, ";") {
			s.change(strings.Fields(words))
		}
		s.run()
	}
}

// change carries out one change to the world, as a transcript words it.
func (s *stage) change(w []string) {
	w = append(w, "", "")
	switch address := s.def.Task.Address; w[0] {
	case "look":
	case "input": // NAME MODE
		in := &resource.Input{Change: jobspec.ChangeMode{Mode: jobspec.Mode(strings.TrimPrefix(w[2], "noop")), Signal: "SIGHUP", Script: jobspec.Command{Command: "reload"}, FailOnError: true}}
		in.Address = address.Child("template", w[1])
		s.inputs = append(s.inputs, input{Input: in, current: loop.Input[resource.Value]{Address: in.Address, Defined: true, Passed: true}})
	case "write": // NAME
		in, next := s.input(w[1]), &resource.Value{Version: resource.Version(s.now.UnixNano()) + resource.Version(s.out.Len())}
		next.Texts, in.Value, in.Err = []string{w[1] + " changed"}, next, nil
	case "offer": // NAME
		in := s.input(w[1])
		in.Value = new(*in.Value)
		in.Value.Upcoming = &resource.Upcoming{ID: 1}
	case "deny": // NAME
		s.input(w[1]).Err = fault.ErrDenied
	case "fail": // NAME
		s.input(w[1]).Err = errors.New("out of order")
	case "wait": // DURATION
		d, err := time.ParseDuration(w[1])
		must.NoError(s.t, err)
		s.now = s.now.Add(d)
	case "exit": // STATUS or SIGNAL
		s.process.Exit = &driver.Exit{Code: -1, Signal: w[1], At: s.now}
		if code, err := strconv.Atoi(w[1]); err == nil {
			s.process.Exit.Code, s.process.Exit.Signal = code, ""
		}
	case "break": // COMMAND
		s.failing[w[1]] = map[string]error{"script": errScript, "launch": refusal{errors.New("no such program")}}[w[1]]
		if s.failing[w[1]] == nil || w[2] == "briefly" {
			s.failing[w[1]] = errors.New("out of order")
		}
	case "mend":
		clear(s.failing)
	case "crash":
		s.machine = machine{record: s.stored}
	case "reboot":
		s.machine, s.process, s.bootID = machine{record: s.stored}, nil, s.bootID+"1"
	case "peer": // NAME STATE
		up := w[2] == "ready" || w[2] == "stopping" || w[2] == "due"
		state := resource.TaskState{Started: true, Ready: w[2] == "ready", Stopping: w[2] == "stopping", Ended: !up, Failed: w[2] == "failed"}
		state.Completed, state.Dismissed, state.RestartDue = w[2] == "ended", w[2] == "dismissed", w[2] == "due"
		if up {
			state.ProcessID, state.Spec = "peer", s.specOf(w[1])
		}
		s.peers[address.TaskNamed(w[1])] = state
	case "check": // passes or fails
		check := address.Child("check", "c")
		s.def.Checks, s.verdicts[check] = []loop.Address{check}, &resource.Health{ProcessID: strconv.Itoa(s.ids), Passing: w[1] == "passes"}
		if w[1] == "fails" {
			s.verdicts[check].Restart = "its check failed"
		}
	case "turn": // taken or free
		s.noTurn = w[1] == "taken"
	case "restart", "roll", "start", "signal":
		verb := map[string]Verb{"restart": Restart, "roll": Roll, "start": Start, "signal": Signal}[w[0]]
		s.requests = append(s.requests, request{Request: Request{verb, w[1]}})
	case "hold", "release": // a TASK, or with none the group
		s.stopped = s.stopped.with(stopRule{Selector{"j", "", "g", AnyIndex, w[1]}, w[0] == "hold"})
	case "pause": // DURATION
		before := s.now
		s.change([]string{"wait", w[1]})
		s.unseen += s.now.Sub(before)
	case "stubborn":
		s.stubborn = true
	case "vanish":
		s.machine, s.process = machine{record: s.stored}, nil
	case "port": // the task that holds it, if any
		if s.holders = nil; w[1] != "" {
			s.holders = []loop.Address{loop.Address(w[1])}
		}
	case "shutdown":
		s.phase = Stopping
	default:
		s.t.Fatalf("a transcript cannot say %q", w[0])
	}
}

// run gives the machine passes until it asks for no other at once.
func (s *stage) run() {
	for range 20 {
		var last outcome
		for done := false; !done; {
			before := s.machine.clone()
			m, next, events := step(s.machine, s.facts, last)
			must.True(s.t, reflect.DeepEqual(before, s.machine), must.Sprint("step changed its argument"))
			s.machine = m
			for _, e := range events {
				e.Label = s.label
				fmt.Fprintf(&s.out, "  event %s (%s): %s\n", e.Type, e.Why(), e.Record().Message)
			}
			last, done = s.perform(next)
		}
		for _, r := range s.machine.pass.requests {
			must.True(s.t, r.answered)
			fmt.Fprintf(&s.out, "  answer: %v\n", cmp.Or(r.err, errors.New("ok")))
		}
		if s.requests = nil; !s.machine.pass.result.WakeAt.Equal(s.now) {
			s.describe()
			return
		}
	}
	s.t.Fatal("the machine does not come to rest")
}

func (s *stage) perform(c command) (o outcome, done bool) {
	name := reflect.TypeOf(c).Name()
	o = outcome{of: c, began: s.now, ended: s.now, err: s.failing[name], done: s.failing[name] == nil}
	var detail string
	switch c := c.(type) {
	case rest, vanish:
		s.stored = s.machine.clone().record
		return o, true
	case inspect:
		if s.process == nil && o.err == nil {
			o.err = driver.ErrGone
		} else if o.err == nil {
			o.status = *s.process
		}
		return o, false // it comes in every pass
	case storeStart, storeStop, storeRequest:
		if o.err == nil {
			s.stored = s.machine.clone().record
		}
	case launch:
		if o.err == nil {
			s.process = &driver.Status{PID: 100 + s.ids, StartedAt: s.now}
			o.status = *s.process
		}
	case forget:
		s.process = nil
	case terminate:
		if detail = fmt.Sprintf(" %q %s", c.signal, c.timeout); o.err == nil {
			s.process.Exit = &driver.Exit{Code: -1, Signal: "SIGTERM", At: s.now}
			if s.stubborn {
				s.now = s.now.Add(c.timeout)
				o.ended, s.process.Exit = s.now, &driver.Exit{Code: -1, Signal: "SIGKILL", At: s.now}
			}
		}
	case signal:
		detail = " " + c.name
	case takeTurn:
		if o.done = !s.noTurn; c.held {
			return o, false
		}
	}
	if o.err != nil {
		detail += ", which fails"
	}
	fmt.Fprintf(&s.out, "  %s%s\n", name, detail)
	return o, false
}

func (s *stage) describe() {
	status, result := s.machine.pass.status, s.machine.pass.result
	words := []string{string(s.machine.record.state())}
	add := func(when bool, format string, args ...any) {
		if when {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	add(status.Ready, "ready")
	add(status.Ended, "ended")
	add(status.Failed, "failed")
	add(status.Owed != nil, "pending %s", status.Owed)
	add(result.Waiting != nil, "waits for %s", result.Waiting)
	add(!result.WakeAt.IsZero(), "wakes in %s", result.WakeAt.Sub(s.now))
	add(result.Err != nil, "error: %v", result.Err)
	fmt.Fprintf(&s.out, "  = %s\n", strings.Join(words, ", "))
}
