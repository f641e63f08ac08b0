package vm

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
)

var cuts = flag.Int("cuts", 20, "how often to cut the power")

// Each boot checks what the last cut left, and then has the next one. The first cuts come
// one for each promise, the moment that it is acknowledged and with nothing else going
// on, because any other fsync might cover for a missing one. The rest come under load.
func TestPowerCutsLoseNothingAcknowledged(t *testing.T) {
	dropShared()
	g := &guest{newMachine(t), t}
	t.Cleanup(func() {
		if t.Failed() {
			output, _ := g.try("tail -n 60 /run/engine.log")
			t.Log(output, "\n", g.console())
		}
		g.discard()
	})
	signers := &newSigner{}
	promises := []promise{
		&variable{}, &newDataDir{}, &installedTemplate{}, &installedCertificate{}, signers, &stop{},
		&revocation{address: "signer.leaky", list: "reconcile bundle leaky | sed -n '/BEGIN/{n;p}'"},
		&revocation{address: "issuer.ES256", list: `busybox wget -qO- http://127.0.0.1:4650/.well-known/jwks.json | grep -o '"kid": *"[^"]*"'`},
	}

	acknowledged := 0
	for cut := 0; ; cut++ {
		g.boot(t, bare)
		// The store's syncs do nothing for files on another file system.
		g.sh("mount -o " + unforgiving + " /dev/nvme0n2 /srv")
		for _, p := range promises {
			if p, ok := p.(promiseOfFiles); ok {
				p.checkFiles(g)
			}
		}
		g.write("/run/jobs/job.hcl", powerJob)
		g.write("/run/jobs/signer.hcl", signers.job())
		if cut == 0 {
			g.sh("reconcile var put template n=0")
		}
		g.sh(`reconcile run --listen 127.0.0.1:4650 --allow-write /srv /run/jobs >/run/engine.log 2>&1 &
			until [ -s /run/engine.log ]; do kill -0 $!; sleep 0.5; done`)
		s := g.settle()
		for _, p := range promises {
			p.check(g, s)
		}

		switch {
		case cut == *cuts:
			g.sh("reconcile events; reconcile logs busy")
			t.Logf("%d cuts lost none of %d acknowledged changes", cut, acknowledged)
			return
		case cut < len(promises):
			t.Logf("cut %d: after %T", cut+1, promises[cut])
			must.NoError(t, promises[cut].change(g))
			g.cutPower()
			acknowledged++
		default:
			n := cutUnderLoad(g, promises)
			t.Logf("cut %d: under load, after %d changes", cut+1, n)
			acknowledged += n
		}
	}
}

// cutUnderLoad has all promises make changes at once, and cuts the power in the middle of
// that. It returns how many were acknowledged.
func cutUnderLoad(g *guest, promises []promise) int {
	var (
		workers sync.WaitGroup
		mu      sync.Mutex
		done    int
		enough  = 4 + rand.N(2*len(promises))
	)
	for _, p := range promises {
		workers.Go(func() {
			for {
				if err := p.change(g); err != nil {
					test.True(g.t, errors.Is(err, errOff), test.Sprint(err))
					return
				}
				mu.Lock()
				if done++; done == enough {
					workers.Go(func() {
						time.Sleep(rand.N(300 * time.Millisecond))
						g.cutPower()
					})
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	g.cutPower()
	return done
}

// powerJob has a task for each installed input. Its script stands for a service, and
// copies to /run what it was told of.
var powerJob = group(fmt.Sprintf(`
task "template" {
  driver = "external"
  template {
    data        = "{{ with nomadVar \"template\" }}{{ .n }}{{ end }}\n%s"
    destination = "local/conf"
    install { path = "/srv/conf" }
    change_mode {
      mode    = "script"
      command = "/bin/sh"
      args    = ["-c", "head -n 1 /srv/conf >/run/n; mv /run/n /run/told.n"]
      timeout = "1m"
    }
  }
}
task "certificate" {
  driver = "external"
  certificate "site" {
    install { path = "/srv/tls" }
    change_mode {
      mode    = "script"
      command = "/bin/sh"
      args    = ["-c", "cp /srv/tls/tls.crt /run/crt; mv /run/crt /run/told.crt"]
      timeout = "1m"
    }
  }
}`, padding),
	witness("idle", "raw_exec", ""),
	witness("busy", "exec", `
certificate "c" { signer = "leaky" }
identity "api" {
  aud  = ["api"]
  file = true
}`))
