package servers

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"

	"github.com/shoenig/test/must"
)

// The ports lie below those that the kernel and the engine pick for themselves.
const (
	firstPort = 10000
	portCount = 10000
)

// FreeAddress returns a HOST:PORT on loopback that nothing listens on. It is the
// test's own until it ends, also while its server is down.
func FreeAddress(t testing.TB) string {
	t.Helper()
	for range 1000 {
		address := "127.0.0.1:" + strconv.Itoa(firstPort+rand.N(portCount))
		// An abstract socket is a lock that the tests of other packages see too.
		claim, err := net.Listen("unix", "@reconcile-test-"+address)
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		if l, err := net.Listen("tcp", address); err == nil {
			must.NoError(t, l.Close())
			return address
		}
	}
	t.Fatal("no port is free")
	return ""
}

func listens(address string) bool {
	conn, err := net.Dial("tcp", address)
	return err == nil && conn.Close() == nil
}
