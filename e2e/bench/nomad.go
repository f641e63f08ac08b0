package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// nomadConfig keeps the agent from looking for anything beyond this machine, and
// from refusing tasks for want of room.
const nomadConfig = `
bind_addr            = "127.0.0.1"
log_level            = "WARN"
disable_update_check = true

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}

consul {
  auto_advertise   = false
  client_auto_join = false
  server_auto_join = false
}

server {
  enabled          = true
  bootstrap_expect = 1
}

client {
  enabled                 = true
  network_interface       = "lo"
  cpu_total_compute       = 1000000
  memory_total_mb         = 1000000
  gc_max_allocs           = 5000
  gc_disk_usage_threshold = 99
  options = {
    "driver.allowlist"     = "raw_exec"
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul"
  }
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}
`

// nomadTask is as near as Nomad comes to our inputs: it issues no certificate.
// Its template is set to react as fast as it can.
const nomadTask = `
identity {
  file = true
}
template {
  destination   = "local/value"
  data          = "{{ with nomadVar \"nomad/jobs/%s\" }}{{ .value }}{{ end }}"
  change_mode   = "signal"
  change_signal = "SIGHUP"
  splay         = "0s"
  wait {
    min = "0s"
    max = "0s"
  }
}`

// agent is a Nomad agent in a network namespace that has loopback and nothing else.
type agent struct {
	*stage
	client *http.Client
}

func (b *bench) nomad() error {
	if err := exec.Command("unshare", "--net", "true").Run(); err != nil {
		return errors.New("it is run only in a network namespace of its own, which takes root")
	}
	return b.onStage(func(s *stage) error {
		a, err := startAgent(s)
		if err != nil {
			return err
		}
		jobs := 0
		runJob := func(count int) (time.Duration, error) {
			jobs++
			return a.runJob(fmt.Sprint("j", jobs), count)
		}
		change := func(value string) error { return a.setVariable(fmt.Sprint("j", jobs), value) }
		if _, err := runJob(1); err != nil { // warms it up
			return err
		}
		if err := b.median(firstTask, "nomad", b.samples/2+1, func() (time.Duration, error) { return runJob(1) }); err != nil {
			return err
		}
		if err := b.median(changeOne, "nomad", b.samples, s.changing(1, 500*time.Millisecond, change)); err != nil {
			return err
		}
		if err := a.stopJobs(jobs); err != nil {
			return err
		}

		if _, err := runJob(b.few); err != nil {
			return err
		}
		if err := b.median(changeFew, "nomad", b.rounds, s.changing(b.few, 2*time.Second, change)); err != nil {
			return err
		}
		b.figures[key{memoryFew, "nomad"}] = s.memory()
		// Its cold start often stalls on its keyring, so the best of the rounds counts.
		best := patience
		for range b.rounds {
			took, err := s.killAndRestart(func() bool { return a.runningAllocs() >= b.few })
			if best = min(best, took); err != nil {
				return err
			}
		}
		b.figures[key{restoreFew, "nomad"}] = best.Seconds() * 1000
		return nil
	})
}

func startAgent(s *stage) (*agent, error) {
	// The namespace belongs to a process of its own, so that it outlasts a killed agent.
	holder, err := s.start("unshare", "--net", "sh", "-c", "ip link set lo up && printf s > news && exec sleep 1d")
	if err == nil {
		_, err = s.until(1, 's', func() error { return nil })
	}
	if err != nil {
		return nil, err
	}
	namespace := fmt.Sprintf("/proc/%d/ns/net", holder.Process.Pid)
	a := &agent{s, &http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) { return dialIn(namespace, address) },
	}}}
	s.write("nomad.hcl", nomadConfig)
	if _, err := s.start("nsenter", "--net="+namespace, "nomad", "agent", "-config", "nomad.hcl", "-data-dir", s.path("nomad")); err != nil {
		return nil, err
	}
	return a, s.poll("Nomad's node is ready", 100*time.Millisecond, func() bool {
		nodes, _ := a.call(http.MethodGet, "nodes", "")
		return bytes.Contains(nodes, []byte(`"Status":"ready"`)) && a.setVariable("ready", "") == nil
	})
}

func (a *agent) call(method, path, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(a.ctx, method, "http://127.0.0.1:4646/v1/"+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := a.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s: %s", path, response.Status, reply)
	}
	return reply, err
}

func (a *agent) setVariable(job, value string) error {
	_, err := a.call(http.MethodPut, "var/nomad/jobs/"+job, fmt.Sprintf(`{"Items": {"value": %q}}`, value))
	return err
}

// runJob times a job from its submission, already parsed, to the start of its tasks.
func (a *agent) runJob(name string, count int) (time.Duration, error) {
	text, _ := json.Marshal(fmt.Sprintf("job %q {\n%s}\n", name, group("g", count, a.probe, fmt.Sprintf(nomadTask, name))))
	job, err := a.call(http.MethodPost, "jobs/parse", fmt.Sprintf(`{"JobHCL": %s}`, text))
	if err = errors.Join(err, a.setVariable(name, "0")); err != nil {
		return 0, err
	}
	return a.until(count, 's', func() error {
		_, err := a.call(http.MethodPost, "jobs", fmt.Sprintf(`{"Job": %s}`, job))
		return err
	})
}

func (a *agent) stopJobs(n int) error {
	for i := range n {
		if _, err := a.call(http.MethodDelete, fmt.Sprint("job/j", i+1), ""); err != nil {
			return err
		}
	}
	return a.poll("Nomad has stopped its tasks", 100*time.Millisecond, func() bool {
		probes, _ := a.processes()
		return len(probes) == 0
	})
}

// runningAllocs asks the client, which knows only what it has restored.
func (a *agent) runningAllocs() int {
	var self struct {
		Stats struct {
			Client struct {
				Allocs int `json:"num_allocations,string"`
			}
		}
	}
	reply, _ := a.call(http.MethodGet, "agent/self", "")
	_ = json.Unmarshal(reply, &self) // an agent that is not up yet has none
	return self.Stats.Client.Allocs
}

// validate times one command over the corpus, against Nomad's one for each file.
func (b *bench) validate() error {
	if b.corpus == "" {
		return nil
	}
	var files []string
	err := filepath.WalkDir(b.corpus, func(path string, _ fs.DirEntry, err error) error {
		if ext := filepath.Ext(path); ext == ".hcl" || ext == ".nomad" || ext == ".job" {
			files = append(files, path)
		}
		return err
	})
	if err == nil && len(files) == 0 {
		return errors.New("there is no job file in " + b.corpus)
	}
	timed := func(argv ...string) func() (time.Duration, error) {
		return func() (time.Duration, error) {
			began := time.Now()
			err := exec.CommandContext(b.ctx, argv[0], append(argv[1:], files...)...).Run()
			if exit := new(exec.ExitError); errors.As(err, &exit) && exit.ExitCode() == 1 {
				err = nil // a corpus may hold mistakes
			}
			return time.Since(began), err
		}
	}
	if err == nil {
		err = b.median(validateJobs, us, b.samples, timed(b.binary, "validate", "--allow-unknown-drivers"))
	}
	if err != nil || !b.has("nomad") || exec.Command("unshare", "--net", "true").Run() != nil {
		return err
	}
	return b.median(validateJobs, "nomad", 1, timed("unshare", "--net", "sh", "-c", `ip link set lo up; for f; do nomad job validate "$f"; done`, "sh"))
}
