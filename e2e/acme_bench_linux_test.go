package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sync/errgroup"

	"github.com/reconcile/reconcile/e2e/servers"
)

var acmeCertificates = flag.Int("acme-certificates", 100, "how many certificates BenchmarkACME has each client get")

// BenchmarkACME has each client get certificates by HTTP-01, from a new account on one CA.
func BenchmarkACME(b *testing.B) {
	w := newACMEWorld(b, 90*24*time.Hour)
	host, port, _ := net.SplitHostPort(w.HTTPAddress)
	var names []string
	for i := range *acmeCertificates {
		names = append(names, fmt.Sprintf("n%d.example.test", i))
	}
	measure := func(client string, work func(b *testing.B, m *meter)) {
		b.Run(client, func(b *testing.B) {
			m := startMeter(b, "LEGO_CA_CERTIFICATES="+w.CAFile, "REQUESTS_CA_BUNDLE="+w.CAFile)
			for b.Loop() {
				m.dir = b.TempDir()
				before := w.Counts().Certificates
				work(b, m)
				must.Between(b, len(names), w.Counts().Certificates-before, len(names)+m.retries)
			}
			m.report(b)
		})
	}
	legoArgs := func(name, option, value string) []string {
		return []string{"--server", w.Directory, "--accept-tos", "--email", "ops@example.com", "--key-type", "ec256", "--domains", name, "--http", option, value, "run"}
	}

	measure("reconcile", func(b *testing.B, m *meter) {
		job := oneGroup("type = \"batch\"\n"+w.signer(w.byHTTP()), shellTask("t", "true", publicCertificates(names)))
		must.NoError(b, os.WriteFile(filepath.Join(m.dir, "job.hcl"), []byte(job), 0o600))
		must.NoError(b, m.run(binary, "run", "job.hcl"))
	})
	// As many orders are under way as the engine has. Their processes cannot share a port.
	measure("lego-10-at-once", func(b *testing.B, m *meter) {
		lego := servers.Require(b, "lego")
		l, err := net.Listen("tcp", w.HTTPAddress)
		must.NoError(b, err)
		server := &http.Server{Handler: http.FileServer(http.Dir(m.dir))}
		defer server.Close()
		go func() { _ = server.Serve(l) }()

		must.NoError(b, m.run(lego, legoArgs(names[0], "--http.webroot", m.dir)...)) // which makes the account
		var rest errgroup.Group
		rest.SetLimit(10)
		for _, name := range names[1:] {
			rest.Go(func() error { return m.run(lego, legoArgs(name, "--http.webroot", m.dir)...) })
		}
		must.NoError(b, rest.Wait())
	})
	measure("lego", func(b *testing.B, m *meter) {
		for _, name := range names {
			must.NoError(b, m.run(servers.Require(b, "lego"), legoArgs(name, "--http.port", w.HTTPAddress)...))
		}
	})
	// It locks its folder, and so runs once at a time.
	measure("certbot", func(b *testing.B, m *meter) {
		for _, name := range names {
			must.NoError(b, m.run(servers.Require(b, "certbot"),
				certbotArgs(w, m.dir, "certonly", "--standalone", "--http-01-address", host, "--http-01-port", port, "-d", name)...))
		}
	})
}

// BenchmarkNothingDue has each client look at ten certificates that are fresh, as a timer would.
func BenchmarkNothingDue(b *testing.B) {
	w := newACMEWorld(b, 90*24*time.Hour)
	host, port, _ := net.SplitHostPort(w.HTTPAddress)
	var names []string
	for i := range 10 {
		names = append(names, fmt.Sprintf("n%d.example.test", i))
	}
	measure := func(client string, first func(b *testing.B, m *meter) (argv []string)) {
		b.Run(client, func(b *testing.B) {
			setup, m := startMeter(b, "REQUESTS_CA_BUNDLE="+w.CAFile), startMeter(b, "REQUESTS_CA_BUNDLE="+w.CAFile)
			setup.dir = b.TempDir()
			m.dir = setup.dir
			argv := first(b, setup)
			before := w.Counts().Certificates
			for b.Loop() {
				must.NoError(b, m.run(argv[0], argv[1:]...))
			}
			must.Eq(b, before, w.Counts().Certificates)
			m.report(b)
		})
	}
	measure("reconcile", func(b *testing.B, m *meter) []string {
		job := oneGroup(w.signer(w.byHTTP()), "task \"t\" {\ndriver = \"external\"\n"+publicCertificates(names)+"}\n")
		must.NoError(b, os.WriteFile(filepath.Join(m.dir, "job.hcl"), []byte(job), 0o600))
		must.NoError(b, m.run(binary, "run", "--once", "job.hcl"))
		return []string{binary, "run", "--once", "job.hcl"}
	})
	measure("certbot", func(b *testing.B, m *meter) []string {
		certbot := servers.Require(b, "certbot")
		for _, name := range names {
			must.NoError(b, m.run(certbot, certbotArgs(w, m.dir, "certonly", "--standalone", "--http-01-address", host, "--http-01-port", port, "-d", name)...))
		}
		return append([]string{certbot}, certbotArgs(w, m.dir, "renew")...)
	})
}

func publicCertificates(names []string) string {
	var blocks strings.Builder
	for i, name := range names {
		fmt.Fprintf(&blocks, "certificate \"c%d\" {\nsigner = \"public\"\ndns_names = [%q]\n}\n", i, name)
	}
	return blocks.String()
}

func certbotArgs(w *acmeWorld, dir string, args ...string) []string {
	return append(args, "--server", w.Directory, "--non-interactive", "--agree-tos", "--register-unsafely-without-email", "--key-type", "ecdsa",
		"--config-dir", dir, "--work-dir", "work", "--logs-dir", "logs")
}

// meter runs a client's commands, and adds up what they use.
type meter struct {
	dir string
	env []string

	mu      sync.Mutex
	running map[int]bool // by process ID
	cpu     time.Duration
	peak    float64 // the most MiB that they and their children have held together
	retries int
}

func startMeter(b *testing.B, env ...string) *meter {
	m := &meter{env: append(env, "PATH="+os.Getenv("PATH")), running: map[int]bool{}}
	go func() {
		for tick, last := time.Tick(25*time.Millisecond), 0.0; b.Context().Err() == nil; <-tick {
			m.mu.Lock()
			now := 0.0
			for pid := range m.running {
				now += treeMemory(strconv.Itoa(pid))
			}
			// It takes two samples, as a child shows its parent's memory until its exec.
			m.peak, last = max(m.peak, min(last, now)), now
			m.mu.Unlock()
		}
	}()
	return m
}

// run repeats a command that fails, as a client may give up when the CA rejects two nonces in a row.
func (m *meter) run(program string, args ...string) (err error) {
	for range 3 {
		var output bytes.Buffer
		cmd := exec.Command(program, args...)
		cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = m.dir, append([]string{"HOME=" + m.dir}, m.env...), &output, &output
		if err = m.runOnce(cmd); err == nil {
			return nil
		}
		err = fmt.Errorf("%w: %s", err, &output)
	}
	return err
}

func (m *meter) runOnce(cmd *exec.Cmd) error {
	if err := cmd.Start(); err != nil {
		return err
	}
	m.mu.Lock()
	m.running[cmd.Process.Pid] = true
	m.mu.Unlock()

	err := cmd.Wait()

	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.running, cmd.Process.Pid)
	m.cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	if err != nil {
		m.retries++
	}
	return err
}

func (m *meter) report(b *testing.B) {
	m.mu.Lock()
	defer m.mu.Unlock()
	b.ReportMetric(m.cpu.Seconds()/float64(b.N), "cpu-s/op")
	b.ReportMetric(m.peak, "peak-MiB")
	b.ReportMetric(float64(m.retries), "retries")
}

// treeMemory returns the proportional set size of a process and its descendants, in MiB.
func treeMemory(pid string) (total float64) {
	rollup, _ := os.ReadFile("/proc/" + pid + "/smaps_rollup") // one that has gone counts for nothing
	_, rest, _ := strings.Cut(string(rollup), "\nPss:")
	_, _ = fmt.Sscan(rest, &total)
	total /= 1024
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			total += treeMemory(child)
		}
	}
	return total
}
