package rawexec_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/drivers/rawexec"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/driver/drivertest"
)

// The test binary is also the driver.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != "serve" {
		os.Exit(m.Run())
	}
	if err := driver.Serve(rawexec.Plugin()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	syscall.Exit(0) // os.Exit lingers for a second under the race detector
}

func TestConformance(t *testing.T) {
	self, err := os.Executable()
	must.NoError(t, err)
	drivertest.Run(t, self, "serve")
}
