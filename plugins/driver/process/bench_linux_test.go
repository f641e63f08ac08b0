package process_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver"
)

// BenchmarkThousandTasks starts and stops tasks through the RPC, beside a bare
// spawn loop.
func BenchmarkThousandTasks(b *testing.B) {
	const count = 1000
	var bare, start, stop time.Duration
	for b.Loop() {
		bare += bareSpawns(b, count)

		r := newRig(b)
		tasks := make([]driver.Task, count)
		for i := range tasks {
			tasks[i] = r.task("/bin/sleep", "600")
		}
		start += inParallel(tasks, func(task driver.Task) { r.start(task) })

		pid, err := r.PID(b.Context())
		must.NoError(b, err)
		time.Sleep(2 * time.Second) // the driver returns memory after a second of quiet
		b.ReportMetric(statusField(b, pid, "RssAnon:")/1024, "anon-MiB")
		b.ReportMetric(statusField(b, pid, "Threads:"), "threads")
		before := cpuTicks(b, pid)
		time.Sleep(2 * time.Second)
		b.ReportMetric(cpuTicks(b, pid)-before, "idle-ticks")

		stop += inParallel(tasks, func(task driver.Task) {
			must.NoError(b, r.Stop(b.Context(), task.ID, "SIGTERM", time.Minute))
		})
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(bare.Seconds()/float64(b.N), "bare-s")
	b.ReportMetric(start.Seconds()/bare.Seconds(), "start/bare")
	b.ReportMetric(stop.Seconds()/bare.Seconds(), "stop/bare")
}

func bareSpawns(b *testing.B, count int) time.Duration {
	began := time.Now()
	for range count {
		cmd := exec.Command("/bin/sleep", "600")
		must.NoError(b, cmd.Start())
		defer func() {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		}()
	}
	return time.Since(began)
}

func inParallel(tasks []driver.Task, do func(driver.Task)) time.Duration {
	began := time.Now()
	var calls sync.WaitGroup
	for _, task := range tasks {
		calls.Go(func() { do(task) })
	}
	calls.Wait()
	return time.Since(began)
}

func statusField(b *testing.B, pid int, name string) (value float64) {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	must.NoError(b, err)
	_, rest, _ := strings.Cut(string(data), name)
	_, err = fmt.Sscan(rest, &value)
	must.NoError(b, err)
	return value
}

func cpuTicks(b *testing.B, pid int) float64 {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	must.NoError(b, err)
	var user, system float64
	_, err = fmt.Sscan(strings.Join(strings.Fields(string(data))[13:15], " "), &user, &system)
	must.NoError(b, err)
	return user + system
}

// BenchmarkOutput writes 500 MB through the driver, beside a plain redirect.
func BenchmarkOutput(b *testing.B) {
	const write = "dd if=/dev/zero bs=50000 count=10000 status=none"
	var plain, driven time.Duration
	for b.Loop() {
		r := newRig(b)
		file := filepath.Join(r.dir, "plain")
		began := time.Now()
		must.NoError(b, exec.Command("sh", "-c", write+` >"$0"`, file).Run())
		plain += time.Since(began)
		must.NoError(b, os.Remove(file))

		task := r.shell(write)
		began = time.Now()
		r.start(task)
		must.Eq(b, 0, r.exit(task).Code)
		driven += time.Since(began)
		must.NoError(b, os.RemoveAll(task.Logs.Dir))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(plain.Seconds()/float64(b.N), "plain-s")
	b.ReportMetric(driven.Seconds()/plain.Seconds(), "driver/plain")
}
