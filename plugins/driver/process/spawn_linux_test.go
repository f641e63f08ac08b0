package process

import (
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"
)

// BenchmarkSpawn gives the CPU time of starting and reaping a process, the child's included,
// from a driver that has the memory and descriptors of 1,000 tasks. With -tags purego it
// leaves out the assembly.
func BenchmarkSpawn(b *testing.B) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	must.NoError(b, err)
	defer null.Close()
	pool, err := openFDPool(1, null)
	must.NoError(b, err)
	defer pool.close()
	for range 3000 {
		f, err := os.Open(os.DevNull)
		must.NoError(b, err)
		defer f.Close()
	}
	heap := make([]byte, 16<<20)
	for i := range heap {
		heap[i] = 1
	}
	defer runtime.KeepAlive(heap)

	argv := []string{"/bin/true"}
	measure := func(name string, spawn func() error) {
		b.Run(name, func(b *testing.B) {
			before := cpuTime(b)
			for b.Loop() {
				must.NoError(b, spawn())
			}
			b.ReportMetric(float64(cpuTime(b)-before)/1000/float64(b.N), "cpu-µs/op")
		})
	}
	measure("ours", func() error {
		child, err := (&program{path: argv[0], argv: argv, dir: "/", stdio: [3]*os.File{null, null, null}}).spawn(pool)
		if err == nil {
			defer child.Close()
			_, err = unix.Wait4(child.PID, nil, 0, nil)
		}
		return err
	})
	measure("ForkExec", func() error {
		var pidfd int
		pid, err := syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{
			Dir: "/", Files: []uintptr{null.Fd(), null.Fd(), null.Fd()}, Sys: &syscall.SysProcAttr{Setsid: true, PidFD: &pidfd},
		})
		if err == nil {
			defer unix.Close(pidfd)
			_, err = unix.Wait4(pid, nil, 0, nil)
		}
		return err
	})
}

func cpuTime(b *testing.B) (nanoseconds int64) {
	for _, who := range []int{unix.RUSAGE_SELF, unix.RUSAGE_CHILDREN} {
		var usage unix.Rusage
		must.NoError(b, unix.Getrusage(who, &usage))
		nanoseconds += usage.Utime.Nano() + usage.Stime.Nano()
	}
	return nanoseconds
}
