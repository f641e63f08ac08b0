package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

const inputs = `
identity {
  file = true
}
certificate "server" {
  dns_names = ["localhost"]
}
template {
  destination = "local/config"
  data        = "index {{ env \"NOMAD_ALLOC_INDEX\" }}"
}`

// settling outlasts the second in which a new process is sent no signal.
const settling = 1500 * time.Millisecond

// group returns count instances of a task that runs a script, as reconcile and Nomad read it.
func group(name string, count int, script, blocks string) string {
	return fmt.Sprintf(`group %q {
  count = %d
  task "t" {
    driver = "raw_exec"
    config {
      command = "/bin/sh"
      args    = [%q]
    }
    %s
  }
}
`, name, count, script, blocks)
}

func (s *stage) watcher(file string) string {
	s.write(file, "0")
	return fmt.Sprintf("template {\ndestination = \"local/value\"\ndata = %q\nchange_mode = \"signal\"\n}", fmt.Sprintf("{{ file %q }}", s.path(file)))
}

// runJob starts an engine on a new data directory, and times the start of n tasks.
func (b *bench) runJob(s *stage, n int, groups string) (time.Duration, error) {
	s.write("job.hcl", "job \"bench\" {\n"+groups+"}\n")
	return s.launch(n, b.binary, "run", "job.hcl")
}

func (b *bench) launch() error {
	return b.median(firstTask, us, b.samples, b.timed(func(s *stage) (time.Duration, error) {
		return b.runJob(s, 1, group("g", 1, s.probe, inputs))
	}))
}

func (b *bench) startMany() error {
	round := 0
	return b.median(startMany, us, b.rounds, b.timed(func(s *stage) (time.Duration, error) {
		took, err := b.runJob(s, b.many, group("g", b.many, s.probe, ""))
		b.noteMemory(s, us)
		if round++; err != nil || round > 1 {
			return took, err
		}
		time.Sleep(b.idle / 3)
		before := s.cpu()
		time.Sleep(b.idle)
		b.figures[key{idleCPU, us}], b.figures[key{idleCPU, "one core"}] = 100*float64(s.cpu()-before)/float64(b.idle), 100
		return took, nil
	}))
}

func (b *bench) startWithInputs() error {
	return b.median(startInputs, us, b.rounds, b.timed(func(s *stage) (time.Duration, error) {
		return b.runJob(s, b.many, group("g", b.many, s.probe, inputs))
	}))
}

// changing returns a trial that changes an input, and times it to n signals handled.
func (s *stage) changing(n int, pause time.Duration, change func(value string) error) func() (time.Duration, error) {
	value := 0
	time.Sleep(settling)
	return func() (time.Duration, error) {
		time.Sleep(pause)
		value++
		return s.until(n, 'h', func() error { return change(strconv.Itoa(value)) })
	}
}

func (b *bench) changes() error {
	measure := func(work string, watchers, others int, then func(*stage) error) error {
		return b.onStage(func(s *stage) error {
			groups := group("watchers", watchers, s.probe, s.watcher("input")) + group("others", others, s.probe, "")
			if _, err := b.runJob(s, watchers+others, groups); err != nil {
				return err
			}
			err := b.median(work, us, b.samples, s.changing(watchers, 100*time.Millisecond, func(value string) error {
				return os.WriteFile(s.path("input"), []byte(value), 0o644)
			}))
			if err != nil || then == nil {
				return err
			}
			return then(s)
		})
	}
	return errors.Join(measure(changeOne, 1, 0, nil), measure(changeAmong, 1, b.many, nil), measure(changeFew, b.few, 0, b.restore))
}

func (b *bench) restore(s *stage) error {
	b.figures[key{memoryFew, us}] = s.memory()
	client := engine.NewClient(s.path(".reconcile"))
	return b.median(restoreFew, us, b.samples, func() (time.Duration, error) {
		return s.killAndRestart(func() bool {
			status, _ := client.Status(b.ctx) // an engine that is not up yet has restored nothing
			restored := 0
			for _, r := range status.Resources {
				if r.Restored && r.State == api.Running {
					restored++
				}
			}
			return restored == b.few
		})
	})
}

// killAndRestart times kill -9 of the last command, and its start, up to a condition.
func (s *stage) killAndRestart(restored func() bool) (time.Duration, error) {
	last := s.started[len(s.started)-1]
	before, _ := s.processes()
	began := time.Now()
	if err := last.Process.Kill(); err != nil {
		return 0, err
	}
	_ = last.Wait() // it was killed
	if _, err := s.start(last.Args...); err != nil {
		return 0, err
	}
	err := s.poll("all tasks are restored", 5*time.Millisecond, restored)
	took := time.Since(began)
	if after, _ := s.processes(); fmt.Sprint(before) != fmt.Sprint(after) {
		return 0, errors.New("the tasks are not the ones from before")
	}
	return took, err
}

// flood is a script that writes lines of 100 bytes, 50 kB at a time.
func (b *bench) flood(s *stage) string {
	s.write("flood.sh", fmt.Sprintf("exec 4>%s; for i in $(seq %d); do dd if=%s bs=50000 status=none || exit; done; printf s >&4", s.path("news"), b.outputMB/10, s.path("lines")))
	s.write("lines", strings.Repeat(strings.Repeat("x", 99)+"\n", 100_000))
	return s.path("flood.sh")
}

func (b *bench) output() error {
	return b.median(taskOutput, us, b.rounds, b.timed(func(s *stage) (time.Duration, error) {
		s.write("job.hcl", "job \"bench\" {\ntype = \"batch\"\n"+group("g", 1, b.flood(s), "")+"}\n")
		began := time.Now()
		err := s.command(b.binary, "run", "--no-output", "job.hcl").Run()
		return time.Since(began), err
	}))
}

// scale counts each task with its three inputs as four resources.
func (b *bench) scale() error {
	for who, tasks := range map[string]int{aTenth: b.many / 4, us: b.many / 4 * 10} {
		err := b.median(scaleTime, who, b.rounds, b.timed(func(s *stage) (time.Duration, error) {
			took, err := b.runJob(s, tasks, group("g", tasks, s.probe, inputs))
			b.note(scaleMemory, who, s.memory())
			return took, err
		}))
		if err != nil {
			return err
		}
	}
	return nil
}
