package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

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
	each := func(argv func(name string) []string) (commands [][]string) {
		for _, name := range names {
			commands = append(commands, argv(name))
		}
		return commands
	}
	measure := func(client string, prepare func(b *testing.B, dir string) [][]string) {
		b.Run(client, func(b *testing.B) {
			peak, retries := 0.0, 0
			for b.Loop() {
				dir, before := b.TempDir(), w.Counts().Certificates
				for _, argv := range prepare(b, dir) {
					// A client may give up when the CA rejects two nonces in a row.
					for ; ; retries++ {
						cmd := exec.Command(argv[0], argv[1:]...)
						cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "LEGO_CA_CERTIFICATES=" + w.CAFile, "REQUESTS_CA_BUNDLE=" + w.CAFile}
						held, err := peakMemory(cmd)
						if peak = max(peak, held); err == nil {
							break
						}
						must.Less(b, 10, retries, must.Sprint(err))
					}
				}
				must.Between(b, len(names), w.Counts().Certificates-before, len(names)+retries)
			}
			b.ReportMetric(float64(retries), "retries")
			b.ReportMetric(peak, "peak-MiB")
		})
	}

	measure("reconcile", func(b *testing.B, dir string) [][]string {
		var blocks strings.Builder
		for i, name := range names {
			fmt.Fprintf(&blocks, "certificate \"c%d\" {\nsigner = \"public\"\ndns_names = [%q]\n}\n", i, name)
		}
		job := oneGroup("type = \"batch\"\n"+w.signer(w.byHTTP()), shellTask("t", "true", blocks.String()))
		must.NoError(b, os.WriteFile(filepath.Join(dir, "job.hcl"), []byte(job), 0o600))
		return [][]string{{binary, "run", "job.hcl"}}
	})
	measure("lego", func(b *testing.B, _ string) [][]string {
		lego := servers.Require(b, "lego")
		return each(func(name string) []string {
			return []string{lego, "--server", w.Directory, "--accept-tos", "--email", "ops@example.com", "--key-type", "ec256", "--http", "--http.port", w.HTTPAddress, "--domains", name, "run"}
		})
	})
	measure("certbot", func(b *testing.B, dir string) [][]string {
		certbot := servers.Require(b, "certbot")
		return each(func(name string) []string {
			return []string{
				certbot, "certonly", "--server", w.Directory, "--non-interactive", "--agree-tos", "--register-unsafely-without-email", "--key-type", "ecdsa",
				"--config-dir", dir, "--work-dir", dir + "/work", "--logs-dir", dir + "/logs", "--standalone", "--http-01-address", host, "--http-01-port", port, "-d", name,
			}
		})
	})
}

// peakMemory runs a command, and returns the most MiB that it and its children held together.
func peakMemory(cmd *exec.Cmd) (peak float64, err error) {
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	done := make(chan error)
	go func() { done <- cmd.Wait() }()
	for tick, last := time.Tick(25*time.Millisecond), 0.0; ; {
		select {
		case <-tick:
			// It takes two samples, as a child shows its parent's memory until its exec.
			now := treeMemory(strconv.Itoa(cmd.Process.Pid))
			peak, last = max(peak, min(last, now)), now
		case err := <-done:
			if err != nil {
				err = fmt.Errorf("%w: %s", err, &output)
			}
			return peak, err
		}
	}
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
