package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

var soakInFull = flag.Bool("soak", false, "have the soak tests make over 1,000 kills among 50 tasks, and 2,000 edits")

// The lives leave a renewal 20 s, which covers a burst of kills on a busy machine.
const (
	soakLeafTTL   = "60s"
	soakSignerTTL = "180s"

	// soakLag is how long a task may hold an old credential once the kills have paused.
	// It is well short of the next renewal, which would hide a lost signal.
	soakLag = 10 * time.Second
)

// soakSize is the tasks by change_mode, and the rounds of kills in each of three phases.
type soakSize struct {
	signalled, scripted, restarted int
	rounds, killsPerRound          int
}

// soak is a site whose engine and driver are killed at random.
type soak struct {
	*site
	soakSize
	rng    *rand.Rand
	listen string
	engine *run

	tasks []string
	pids  map[string]int // of the tasks that nothing should ever restart
	value int

	engineKills, driverKills, taskKills int
	inARow                              int             // kills of the driver under this engine
	roots, leaves, keys                 map[string]bool // all that have been seen
}

func TestSoak(t *testing.T) {
	t.Parallel()
	size := soakSize{signalled: 2, scripted: 1, restarted: 2, rounds: 1, killsPerRound: 4}
	if *soakInFull {
		size = soakSize{signalled: 38, scripted: 6, restarted: 6, rounds: 20, killsPerRound: 32}
	}
	began := time.Now()
	s := newSoak(t, size)

	// A leak shows only in a process that lives on, so each gets a phase in which it does.
	s.phase("the driver is killed", s.killsPerRound/4, s.killDriver, func() int { return s.engine.cmd.Process.Pid })
	storeBefore, filesBefore := s.footprint()
	s.phase("the engine is killed", s.killsPerRound, s.killEngine, func() int { return s.driverPID("raw_exec") })
	s.phase("either is killed", s.killsPerRound, func() {
		if s.rng.IntN(2) == 0 {
			s.killDriver()
		} else {
			s.killEngine()
		}
	}, nil)

	store, files := s.footprint()
	t.Logf("store: %d KiB after the first phase, %d KiB at the end; files of the driver: %d, %d", storeBefore>>10, store>>10, filesBefore, files)
	must.LessEq(t, 2*storeBefore, store, must.Sprint("the store, whose file grows by doubling"))
	must.LessEq(t, filesBefore+s.restarted, files, must.Sprint("the files of the driver"))

	s.eventually("there have been handshakes", func() bool { return len(s.read("peers/handshakes")) >= len(s.tasks)*s.rounds })
	if *soakInFull {
		must.GreaterEq(t, 3, min(len(s.roots), len(s.keys)), must.Sprint("the signer and the issuer must each have rotated twice"))
	}
	s.do("stop")
	must.Eq(t, 0, s.engine.wait())
	s.eventually("no process is left", func() bool { return len(s.processes()) == 0 })
	must.Eq(t, "", s.read("peers/faults"))
	t.Logf("in %s among %d tasks: %d kills of the engine, %d of the driver, %d of tasks; %d changes; %d roots, %d token keys, %d leaves; %d handshakes",
		time.Since(began).Round(time.Second), len(s.tasks), s.engineKills, s.driverKills, s.taskKills, s.value,
		len(s.roots), len(s.keys), len(s.leaves), len(s.read("peers/handshakes")))
}

func newSoak(t *testing.T, size soakSize) *soak {
	seed := rand.Uint64()
	t.Log("seed", seed)
	s := &soak{
		site: newSite(t), soakSize: size, rng: rand.New(rand.NewPCG(seed, 0)),
		pids: map[string]int{}, roots: map[string]bool{}, leaves: map[string]bool{}, keys: map[string]bool{},
	}
	output, err := exec.Command("go", "build", "-o", s.path("soaktask"), "./testdata/soaktask").CombinedOutput()
	must.NoError(t, err, must.Sprint(string(output)))
	must.NoError(t, os.Mkdir(s.path("peers"), 0o755))
	s.listen = servers.FreeAddress(t)

	s.write("job.hcl", fmt.Sprintf("job \"j\" {\nsigner \"ca\" { ttl = %q }\n%s%s%s}\n", soakSignerTTL,
		s.group("signalled", s.signalled, "mode = \"signal\"\nsignal = \"SIGUSR1\""),
		s.group("scripted", s.scripted, `mode = "script"
command = "/bin/sh"
args = ["-c", "read pid rest < local/state; kill -USR1 $pid"]
timeout = "30s"`),
		s.group("restarted", s.restarted, `mode = "restart"`)))
	s.change()
	s.startEngine()
	s.converge()
	return s
}

func (s *soak) group(name string, count int, change string) string {
	for i := range count {
		s.tasks = append(s.tasks, fmt.Sprintf("j/%s.%d/t", name, i))
	}
	value := fmt.Sprintf("{{ file %q }}", s.path("value"))
	return fmt.Sprintf(`group %[1]q {
  count = %[2]d
  update { max_parallel = 3 }
  task "t" {
    driver = "raw_exec"
    env { GOMAXPROCS = 1 }
    config {
      command = %[3]q
      args    = [%[4]q, "%[1]s${NOMAD_ALLOC_INDEX}"]
    }
    identity "id" {
      aud         = ["soak"]
      ttl         = %[5]q
      file        = true
      change_mode {
        mode   = "signal"
        signal = "SIGUSR2"
      }
    }
    certificate "tls" {
      signer      = "ca"
      dns_names   = ["localhost"]
      ttl         = %[5]q
      change_mode = "signal"
    }
    template {
      destination = "local/value"
      data        = %[6]q
      change_mode {
        %[7]s
      }
    }
  }
}
`, name, count, s.path("soaktask"), s.path("peers"), soakLeafTTL, value+"\n"+strings.Repeat("-", 8<<10)+"\n"+value, change)
}

func (s *soak) startEngine() {
	s.engine = s.start("run", "job.hcl", "--listen", s.listen, "--issuer-key-ttl", soakSignerTTL)
}

func (s *soak) change() {
	s.value++
	s.write("value", strconv.Itoa(s.value))
}

func (s *soak) mustRun() {
	select {
	case <-s.engine.done:
		s.t.Fatal("the engine ended by itself")
	default:
	}
}

func (s *soak) killEngine() {
	s.mustRun()
	s.engine.kill()
	s.forget(s.engine)
	s.engineKills, s.inARow = s.engineKills+1, 0
	s.startEngine()
}

func (s *soak) killDriver() {
	// An engine takes a driver that keeps dying young for broken, and is ever slower
	// to launch another. That has tests of its own, and would only make this one long.
	if s.inARow++; s.inARow%4 == 0 {
		s.eventually("the engine has a driver again", func() bool { return s.command("signal", s.tasks[0], "CONT").Run() == nil })
		time.Sleep(2100 * time.Millisecond)
	}
	var pid int
	s.eventually("there is a driver to kill", func() bool {
		s.mustRun()
		pid = s.driverPID("raw_exec")
		return pid != 0 && syscall.Kill(pid, syscall.SIGKILL) == nil
	})
	s.eventually("the driver is dead", func() bool { return !alive(pid) })
	s.driverKills++
}

// phase runs rounds of kills, and checks that the survivor, if any, does not grow.
func (s *soak) phase(name string, kills int, kill func(), survivor func() int) {
	var first, last soakUsage
	var memory []int
	for round := range s.rounds {
		for range kills {
			if s.rng.IntN(6) == 0 {
				s.change()
			}
			// Most kills come early, when a start-up has the most under way.
			time.Sleep(time.Duration(s.rng.Int64N(int64(1200 * time.Millisecond >> s.rng.IntN(6)))))
			kill()
			s.checkFiles(s.tasks[s.rng.IntN(len(s.tasks))])
		}
		status := s.converge()
		if survivor != nil {
			// The first rounds warm its heap up.
			if last = s.usage(survivor()); round <= s.rounds/4 {
				first = last
			}
			memory = append(memory, last.kib)
		}
		if round%4 == 3 {
			must.NoError(s.t, syscall.Kill(status[s.tasks[len(s.tasks)-1-s.rng.IntN(s.restarted)]].PID, syscall.SIGKILL))
			s.taskKills++
		}
	}
	if survivor == nil || s.rounds == 1 {
		return
	}
	s.t.Logf("while %s, the other goes from %d descriptors to %d, and has these KiB after each round: %v", name, first.fds, last.fds, memory)
	must.Eq(s.t, first.pid, last.pid)
	must.LessEq(s.t, first.fds+4, last.fds, must.Sprint("descriptors, with room for calls under way"))
	must.LessEq(s.t, first.kib*3/2, last.kib, must.Sprint("memory, with room for the cycle of the collector"))
}

type soakUsage struct{ pid, kib, fds int }

// usage is the least of some samples, which leaves out what is held for a moment.
func (s *site) usage(pid int) soakUsage {
	least := soakUsage{pid, 1 << 30, 1 << 30}
	for range 5 {
		fds, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		must.NoError(s.t, err)
		var kib int
		_, rest, _ := strings.Cut(s.read(fmt.Sprintf("/proc/%d/status", pid)), "RssAnon:")
		_, err = fmt.Sscan(rest, &kib)
		must.NoError(s.t, err)
		least.kib, least.fds = min(least.kib, kib), min(least.fds, len(fds))
		time.Sleep(20 * time.Millisecond)
	}
	return least
}

// footprint returns the bytes of the store, and the number of the drivers' files.
func (s *soak) footprint() (store int64, files int) {
	info, err := os.Stat(s.path(".reconcile/store.db"))
	must.NoError(s.t, err)
	must.NoError(s.t, filepath.WalkDir(s.path(".reconcile/drivers"), func(string, fs.DirEntry, error) error { files++; return nil }))
	return info.Size(), files
}

// converge waits until each task has been seen to hold the newest of everything.
// Each input is read only on its own action, so none can make up for another's.
func (s *soak) converge() (status map[string]api.Resource) {
	for _, task := range s.tasks {
		var lagging [4]string // what it holds, and what is on disk
		var since time.Time
		s.eventually(task+" holds what is current", func() bool {
			s.mustRun()
			must.Eq(s.t, "", s.read("peers/faults"))
			held := strings.Fields(s.read(s.taskPath(task, "local/state")))
			if len(held) != 4 {
				return false
			}
			pid, _ := strconv.Atoi(held[0])
			if s.pids[task] == 0 && !strings.Contains(task, "restarted") {
				s.pids[task] = pid
			}
			serial, token := s.checkFiles(task)
			if !alive(pid) || held[1] != strconv.Itoa(s.value) {
				return false
			}
			if now := [4]string{held[2], held[3], serial, token}; now != lagging {
				lagging, since = now, time.Now()
			}
			must.Less(s.t, soakLag, time.Since(since), must.Sprint(task, " was not told of a renewal"))
			return held[2] == serial && held[3] == token
		})
	}
	s.eventually("the engine knows that every task runs", func() bool {
		status = s.status()
		for _, task := range s.tasks {
			if r := status[task]; r.State != api.Running || r.Troubled() || len(r.Owed) > 0 || !alive(r.PID) {
				return false
			}
		}
		return true
	})
	for task, pid := range s.pids {
		must.Eq(s.t, pid, status[task].PID, must.Sprint(task, " was restarted"))
	}
	s.checkTokens()
	return status
}

// checkFiles requires a task's files to be whole and valid at this very moment.
func (s *soak) checkFiles(task string) (serial, token string) {
	read := func(name string) string { return s.read(s.taskPath(task, name)) }
	var cert, key, bundle string
	var now time.Time
	// A renewal between two reads is not a torn pair.
	for again := read("secrets/tls/tls.crt"); cert != again || now.IsZero(); again = read("secrets/tls/tls.crt") {
		now, cert, key, bundle = time.Now(), again, read("secrets/tls/tls.key"), read("secrets/tls/ca.crt")
	}
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	must.NoError(s.t, err, must.Sprint(task))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(bundle))
	chains, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: now})
	must.NoError(s.t, err, must.Sprint(task))
	serial = pair.Leaf.SerialNumber.String()
	s.leaves[serial], s.roots[chains[0][1].Subject.CommonName] = true, true

	token = read("secrets/nomad_id.jwt")
	var claims jwt.Claims
	must.NoError(s.t, s.parse(token).UnsafeClaimsWithoutVerification(&claims))
	must.True(s.t, now.Before(claims.Expiry.Time()), must.Sprint("the token of ", task, " has expired"))

	lines := strings.Fields(read("local/value"))
	must.True(s.t, len(lines) == 3 && lines[0] == lines[2], must.Sprint("the template of ", task, " is torn"))
	return serial, token
}

func (s *soak) parse(token string) *jwt.JSONWebToken {
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.ES256})
	must.NoError(s.t, err)
	return parsed
}

// checkTokens verifies what the tasks hold against keys that were published before.
func (s *soak) checkTokens() {
	response, err := http.Get("http://" + s.listen + "/.well-known/jwks.json")
	must.NoError(s.t, err)
	var keys jose.JSONWebKeySet
	must.NoError(s.t, errors.Join(json.NewDecoder(response.Body).Decode(&keys), response.Body.Close()))
	for _, task := range s.tasks {
		token := s.parse(strings.Fields(s.read(s.taskPath(task, "local/state")))[3])
		must.NoError(s.t, token.Claims(keys), must.Sprint(task))
		s.keys[token.Headers[0].KeyID] = true
	}
}
