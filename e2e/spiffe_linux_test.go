package e2e

import (
	"crypto/x509"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/spiffe/go-spiffe/v2/bundle/spiffebundle"
	"github.com/spiffe/go-spiffe/v2/bundle/x509bundle"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
	"github.com/spiffe/go-spiffe/v2/workloadapi"
	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

var spiffeInFull = flag.Bool("spiffe", false, "have the go-spiffe client call without pause, through three rotations and ten kills of the engine")

const theSocket = theTask + "/spiffe"

// buildDemo builds examples/spiffe, into a folder that holds nothing else.
var buildDemo = sync.OnceValues(func() (string, error) {
	path := filepath.Join(filepath.Dir(binary), "demo", "spiffe-demo")
	if output, err := exec.Command("go", "build", "-o", path, "../examples/spiffe").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return path, nil
})

func demo(t testing.TB) string {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out the tests that build examples/spiffe")
	}
	path, err := buildDemo()
	must.NoError(t, err)
	return path
}

func sleeper(name, blocks string) string { return shellTask(name, "exec sleep 3600", blocks) }

// awaitStreams waits until a socket has just n streams, all in one state.
func (s *site) awaitStreams(address string, n int, state string) api.Resource {
	s.t.Helper()
	return s.await(address, fmt.Sprintf("has %d streams that are %s", n, state), func(r api.Resource) bool {
		return r.Socket != nil && len(r.Socket.Streams) == n && !slices.ContainsFunc(r.Socket.Streams, func(s api.Stream) bool { return string(s.State) != state })
	})
}

// workloadClient connects to the socket of a task, as its operator could.
func (s *site) workloadClient(task string) *workloadapi.Client {
	s.t.Helper()
	client, err := workloadapi.New(s.t.Context(), workloadapi.WithAddr("unix://"+s.awaitState(task+"/spiffe", api.Ready).Socket.Path))
	must.NoError(s.t, err)
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (s *site) x509Context(task string) *workloadapi.X509Context {
	s.t.Helper()
	got, err := s.workloadClient(task).FetchX509Context(s.t.Context())
	must.NoError(s.t, err)
	return got
}

func (s *site) fetchPage(url string) string {
	s.t.Helper()
	response, err := http.Get(url)
	must.NoError(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must.NoError(s.t, err)
	return string(body)
}

func TestGoSPIFFEPeersLoseNoCallThroughRotationsAndKills(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.env = []string{"PATH=" + filepath.Dir(demo(t)) + ":/usr/bin:/bin"}
	s.write("job.hcl", operateSource(t, "examples/jobs/spiffe.hcl"))
	const client, server = "demo/app.0/client", "demo/app.0/server"
	pause, kills := "50ms", []int{2, 1}
	if *spiffeInFull {
		pause, kills = "0s", []int{3, 3, 4}
	}
	boot := func() *run { return s.start("run", "--var", "pause="+pause, "job.hcl") }
	connected := func() {
		s.awaitStreams(client+"/spiffe", 1, "current")
		s.awaitStreams(server+"/spiffe", 1, "current")
	}
	calls := func() string { return s.read(".reconcile/logs/" + client + "/stdout.0") }
	callOnce := func() {
		before := len(calls())
		s.eventually("a call is made", func() bool { return len(calls()) > before })
	}
	r := boot()
	connected()
	callOnce()
	pids := []int{s.status()[client].PID, s.status()[server].PID}

	for _, n := range kills {
		s.do("rotate", "signer.internal")
		for range n {
			r.kill()
			callOnce()
			r = boot()
			connected()
		}
		s.await("signer.internal", "signs with the next key", func(r api.Resource) bool { return strings.HasPrefix(r.Step, "new key in use") })
		for _, task := range []string{server, client} {
			s.do("rotate", task+"/spiffe")
			connected()
			callOnce()
			callOnce()
		}
	}
	must.StrNotContains(t, calls(), "FAILED")
	signers := regexp.MustCompile(`signed by .*\n`).FindAllString(calls(), -1)
	t.Logf("%d calls, through the kills %v", len(signers), kills)
	must.GreaterEq(t, 1+len(kills), len(slices.Compact(signers)))
	must.Eq(t, pids, []int{s.status()[client].PID, s.status()[server].PID})
	events := s.do("events", "-n", "1000")
	must.StrContains(t, events, "switched signer.internal")
	for _, unwanted := range []string{"signalled", "restarted", "lag"} {
		must.StrNotContains(t, events, unwanted)
	}
}

func TestARotationWaitsForAFrozenClientThroughAKill(t *testing.T) {
	t.Parallel()
	s, listen := newSite(t), servers.FreeAddress(t)
	job := oneGroup("", shellTask("t", "exec "+demo(t)+" serve 127.0.0.1:0 spiffe://a/b", "spiffe {}")+sleeper("other", "spiffe {}"))
	s.write("job.hcl", job)
	r := s.start("run", "--listen", listen, "job.hcl")
	s.awaitStreams(theSocket, 1, "current")
	pid, issued := s.awaitState(theTask, api.Running).PID, s.x509Context(theTask).DefaultSVID().Certificates[0]
	other, err := workloadapi.NewX509Source(t.Context(), workloadapi.WithClient(s.workloadClient("j/g.0/other")))
	must.NoError(t, err)
	defer other.Close()

	s.freeze(pid)
	s.do("rotate", "signer.default")
	s.await("j/g.0/other/spiffe", "has read both roots", func(r api.Resource) bool {
		return len(r.Socket.Streams) == 1 && r.Socket.Streams[0].State == "current" && strings.Contains(r.Socket.Streams[0].Has, "2 roots of reconcile")
	})
	s.await("signer.default", "waits for the task alone", func(r api.Resource) bool { return slices.Equal(r.WaitingFor, []string{theTask}) })
	lag := fmt.Sprintf("pid %d has stopped reading its FetchX509SVID stream", pid)
	r.expect(lag, 1)
	s.awaitStale(theSocket, lag)
	must.StrContains(t, s.do("status"), fmt.Sprintf("streams: 1 FetchX509SVID (pid %d), lagging, with serial %X and 1 root of reconcile", pid, issued.SerialNumber.Bytes()))
	must.StrContains(t, s.fetchPage("http://"+listen+"/metrics"), `reconcile_spiffe_streams{address="`+theSocket+`",state="lagging"} 1`)
	published, err := spiffebundle.Parse(spiffeid.RequireTrustDomainFromString("reconcile"), []byte(s.fetchPage("http://"+listen+"/spiffe/bundle/reconcile")))
	must.NoError(t, err)
	must.Len(t, 2, published.X509Authorities())

	r.kill()
	r = s.start("run", "--keep-tasks", "job.hcl")
	s.await("signer.default", "waits for the task", func(r api.Resource) bool {
		return slices.Equal(r.WaitingFor, []string{theTask}) && s.status()[theSocket].State == api.Ready
	})
	must.True(t, issued.Equal(s.x509Context(theTask).DefaultSVID().Certificates[0]))
	must.NoError(t, syscall.Kill(pid, syscall.SIGCONT))
	s.await("signer.default", "is trusted", func(r api.Resource) bool { return strings.HasPrefix(r.Step, "next key delivered") })

	s.freeze(pid)
	s.do("rotate", theSocket)
	must.Eq(t, 0, r.interrupt())
	must.Zero(t, r.count("issued"))
}

func TestTasksOnTheSocketAndOnFilesTrustOneAnother(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	// Its path fits in no socket address, nor in a URI.
	data := s.path(strings.Repeat("long ", 30) + "100%")
	s.env = []string{"RECONCILE_DATA_DIR=" + data}
	files := sleeper("files", "certificate \"c\" {\nuris = [\"spiffe://reconcile/files\"]\n}")
	withSocket := oneGroup("", files+shellTask("t", demo(t)+" whoami; cat local/where; exec sleep 3600", `spiffe {}
template {
  destination = "local/where"
  data        = "{{ env \"SPIFFE_ENDPOINT_SOCKET\" }}\n"
}`))
	s.write("job.hcl", withSocket)
	must.StrContains(t, s.do("graph", "job.hcl"), "stream")
	must.StrContains(t, s.do("plan", "job.hcl"), theSocket)
	r := s.start("run", "job.hcl")
	link := s.awaitState(theSocket, api.Ready).Socket.Path
	t.Cleanup(func() { _ = os.Remove(link) })
	r.expect("spiffe://reconcile/j/g/t\n", 1)
	r.expect("unix://"+link, 1)

	got, file := s.x509Context(theTask), func(name string) string { return filepath.Join(data, "alloc/j/g.0/files/secrets/c", name) }
	s.awaitState("j/g.0/files", api.Running)
	onFiles, err := x509svid.Load(file("tls.crt"), file("tls.key"))
	must.NoError(t, err)
	roots, err := x509bundle.Load(onFiles.ID.TrustDomain(), file("ca.crt"))
	must.NoError(t, err)
	mustVerify(t, onFiles.Certificates, got.Bundles)
	mustVerify(t, got.DefaultSVID().Certificates, roots)

	socket := filepath.Join(data, "alloc", theTask, "secrets/spiffe.sock")
	for i, path := range []string{socket, link} {
		must.NoError(t, os.Remove(path))
		r.expect("its socket was missing", i+1)
		s.x509Context(theTask)
	}

	s.write("job.hcl", strings.Replace(withSocket, "spiffe {}", `spiffe { id = "spiffe://reconcile/new" }`, 1))
	must.StrContains(t, s.do("plan"), "spiffe://reconcile/new")
	s.do("reload", "--wait")
	must.Eq(t, "spiffe://reconcile/new", s.x509Context(theTask).DefaultSVID().ID.String())
	must.Zero(t, r.count("restarted"))

	s.write("job.hcl", oneGroup("", files+sleeper("t", "")))
	s.do("reload", "--wait")
	r.expect("removed "+theSocket, 1)
	for _, path := range []string{socket, link} {
		_, err := os.Lstat(path)
		must.ErrorIs(t, err, os.ErrNotExist)
	}
}

func TestWebViewShowsASocketAndItsStreams(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", sleeper("t", "spiffe {}")))
	s.start("run", "job.hcl")
	client, p := s.workloadClient(theTask), s.openUI()
	p.visit(resourcePath(theSocket))
	p.await("main", "(?s)spiffe://reconcile/j/g/t.*secrets/spiffe.sock.*Streams.none.*fetches it from the socket")
	source, err := workloadapi.NewX509Source(t.Context(), workloadapi.WithClient(client))
	must.NoError(t, err)
	defer source.Close()
	p.await("main", `1 FetchX509SVID \(pid \d+\), current, with serial`)
	if *pictures != "" {
		p.resize(1200, 760)
		p.savePictures("spiffe")
	}
}

func TestOnceRefusesASocket(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", "task \"t\" {\ndriver = \"external\"\nconfig { pid_file = \""+s.path("pid")+"\" }\nspiffe {}\n}"))
	output, code := s.try("run", "--once", "job.hcl")
	must.Positive(t, code)
	must.StrContains(t, output, "needs an engine to serve its socket")
}

func mustVerify(t *testing.T, chain []*x509.Certificate, bundles x509bundle.Source) {
	t.Helper()
	_, _, err := x509svid.Verify(chain, bundles)
	must.NoError(t, err)
}

func TestSocketsOfHostsThatShareEtcdTrustOneAnother(t *testing.T) {
	t.Parallel()
	f := &fleet{t: t, etcd: servers.StartEtcd(t, 1), key: newFleetKey()}
	hosts := f.launch(2, oneGroup("", sleeper("t", "spiffe {}")))
	a, b := hosts[0].workloadClient(theTask), hosts[1].workloadClient(theTask)
	mustVerify(t, hosts[0].x509Context(theTask).DefaultSVID().Certificates, hosts[1].x509Context(theTask).Bundles)
	token, err := a.FetchJWTSVID(t.Context(), jwtsvid.Params{Audience: "b"})
	must.NoError(t, err)
	_, err = b.ValidateJWTSVID(t.Context(), token.Marshal(), "b")
	must.NoError(t, err)
	_, err = b.ValidateJWTSVID(t.Context(), token.Marshal(), "c")
	must.ErrorContains(t, err, "it is for another audience")
}

func TestVaultSignsForASocket(t *testing.T) {
	t.Parallel()
	v := newPKISite(t, vaultFields{"require_cn": false})
	v.newRoot("pki", "one", "8760h")
	v.useEngineToken()
	v.write("job.hcl", oneGroup(corpSigner, sleeper("t", `spiffe { signer = "corp" }`)))
	v.start("run", "job.hcl")
	got := v.x509Context(theTask)
	mustVerify(t, got.DefaultSVID().Certificates, got.Bundles)
	must.Eq(t, "one", got.DefaultSVID().Certificates[0].Issuer.CommonName)
}

// ask runs the demo in a task, on the socket of another, and returns what it printed.
func (s *site) ask(from, of string, program ...string) string {
	s.t.Helper()
	address := "SPIFFE_ENDPOINT_SOCKET=unix://" + s.taskPath("j/g.0/"+of, "secrets/spiffe.sock")
	output, _ := s.try(slices.Concat([]string{"exec", "j/g.0/" + from, "--", "env", address}, program, []string{"whoami"})...)
	return output
}

// whoamiTask returns a task that prints the ID which its socket gives it.
func whoamiTask(program, name, driver, blocks string) string {
	text := shellTask(name, program+" whoami; exec sleep 3600", blocks+"\nspiffe {}")
	if driver == "exec" {
		return strings.NewReplacer(`"raw_exec"`, `"exec"`, "config {", fmt.Sprintf("config {\nunveil = [%q]", "rx:"+filepath.Dir(program))).Replace(text)
	}
	return text
}

func TestATaskGetsNoIdentityButItsOwn(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can run tasks as other users")
	}
	s, program := newVisibleSite(t), demo(t)
	task := func(name, driver, user string) string {
		return whoamiTask(program, name, driver, fmt.Sprintf("user = %q", user))
	}
	names := []string{"jailed", "cellmate", "free", "stranger"}
	s.write("job.hcl", oneGroup("", task("jailed", "exec", "nobody")+task("cellmate", "exec", "nobody")+task("free", "raw_exec", "nobody")+
		task("stranger", "raw_exec", "60010")))
	r := s.start("run", "job.hcl")
	for _, name := range names {
		r.expect("spiffe://reconcile/j/g/"+name+"\n", 1)
		s.awaitState("j/g.0/"+name, api.Running)
	}
	for _, from := range names {
		for _, of := range names {
			switch output := s.ask(from, of, program); {
			case from == of:
				must.Eq(t, "spiffe://reconcile/j/g/"+of+"\n", output)
			case from == "stranger" || of == "stranger":
				must.StrContains(t, output, "connect: permission denied")
			default:
				must.StrContains(t, output, "PermissionDenied desc = this socket is for the processes of another task")
			}
		}
	}
}

func TestExecTasksOfAnEngineThatIsNotRootGetTheirOwnSocketOrARefusal(t *testing.T) {
	t.Parallel()
	s, program := newVisibleSite(t), demo(t)
	s.write("job.hcl", oneGroup("", whoamiTask(program, "a", "exec", "")+whoamiTask(program, "b", "exec", "")))
	asUser := func(args ...string) *run {
		cmd := s.command(args...)
		if os.Geteuid() == 0 {
			must.NoError(t, os.Chown(s.dir, 65534, 65534))
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		}
		return s.startCommand(cmd)
	}
	r := asUser("run", "job.hcl")
	if abi, _, _ := syscall.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); abi < 9 {
		r.expect("could not reach its SPIFFE socket", 1)
		return
	}
	for _, name := range []string{"a", "b"} {
		r.expect("spiffe://reconcile/j/g/"+name+"\n", 1)
	}
	for _, socket := range []string{s.taskPath("j/g.0/b", "secrets/spiffe.sock"), s.path(".reconcile/control/engine.sock")} {
		ask := asUser("exec", "j/g.0/a", "--", "env", "SPIFFE_ENDPOINT_SOCKET=unix://"+socket, program, "whoami")
		must.Positive(t, ask.wait())
		must.StrContains(t, ask.output(), "connect: permission denied")
	}
}

func TestAContainerHasItsSocketThroughAKillAndNoOtherTaskDoes(t *testing.T) {
	t.Parallel()
	podman := servers.StartPodman(t)
	podman.AddImage(t, "localhost/named:1", "USER app")
	s, program := newSite(t), demo(t)
	s.env = []string{"DOCKER_HOST=" + podman.Host}
	s.write("job.hcl", oneGroup("", `task "t" {
  driver = "docker"
  config {
    image        = "localhost/named:1"
    network_mode = "host"
    command      = "sh"
    args         = ["-c", "trap exit TERM; while :; do sleep 0.2; done"]
  }
  spiffe {}
}
`+sleeper("host", "user = \"60010\"\nspiffe {}")))
	r := s.start("run", "job.hcl")
	s.awaitState(theTask, api.Running)
	s.awaitState("j/g.0/host", api.Running)

	// The image has no C library, so the program brings the host's.
	inside := []string{"/local/spiffe-demo"}
	needs, _ := exec.Command("ldd", program).Output() // which fails for a static one
	for _, path := range append(regexp.MustCompile(`/\S+`).FindAllString(string(needs), -1), program) {
		must.NoError(t, os.WriteFile(s.taskPath(theTask, "local/"+filepath.Base(path)), []byte(s.read(path)), 0o755))
		if strings.HasPrefix(filepath.Base(path), "ld-") {
			inside = slices.Insert(inside, 0, "/local/"+filepath.Base(path), "--library-path", "/local")
		}
	}
	whoami := func() string {
		return s.do(slices.Concat([]string{"exec", theTask, "--"}, inside, []string{"whoami"})...)
	}
	must.Eq(t, "spiffe://reconcile/j/g/t\n", whoami())
	must.StrContains(t, s.ask("host", "t", program), "connect: permission denied")
	must.StrContains(t, s.ask("t", "host", inside...), "no such file or directory")

	r.kill()
	r = s.start("run", "job.hcl")
	must.True(t, s.awaitState(theTask, api.Running).Restored)
	s.awaitState(theSocket, api.Ready)
	must.Eq(t, "spiffe://reconcile/j/g/t\n", whoami())
	must.Eq(t, 0, r.interrupt())
}
