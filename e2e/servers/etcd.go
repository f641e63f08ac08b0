package servers

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// Etcd is a cluster on loopback. Its methods fail the test on an error.
type Etcd struct {
	// Addresses has each member's HOST:PORT for clients, and Dirs its data.
	Addresses []string
	Dirs      []string

	// Client is root once [Etcd.RequireLogin] has been called.
	Client *clientv3.Client

	// With TLS, CertFile is a client certificate that the members accept.
	CAFile, CertFile, KeyFile string

	t        testing.TB
	program  string
	peers    []string
	metrics  []string
	tls      *tls.Config
	commands []*exec.Cmd
	stops    []func()
}

// StartEtcd starts a cluster that lasts as long as the test.
func StartEtcd(t testing.TB, members int) *Etcd {
	t.Helper()
	return startEtcd(t, members, false)
}

// StartEtcdTLS is [StartEtcd] with TLS, and demands a client certificate.
func StartEtcdTLS(t testing.TB, members int) *Etcd {
	t.Helper()
	return startEtcd(t, members, true)
}

func startEtcd(t testing.TB, members int, secure bool) *Etcd {
	t.Helper()
	e := &Etcd{t: t, program: Require(t, "etcd"), commands: make([]*exec.Cmd, members), stops: make([]func(), members)}
	for range members {
		e.Addresses, e.peers, e.metrics = append(e.Addresses, FreeAddress(t)), append(e.peers, FreeAddress(t)), append(e.metrics, FreeAddress(t))
		e.Dirs = append(e.Dirs, filepath.Join(t.TempDir(), "data"))
	}
	if secure {
		e.CertFile, e.KeyFile, e.tls = selfSigned(t)
		e.CAFile = e.CertFile
	}
	e.connect("")
	e.StartAll()
	return e
}

// URL returns the value of --store for a prefix.
func (e *Etcd) URL(prefix string) string {
	return "etcd://" + strings.Join(e.Addresses, ",") + "/" + prefix
}

// StartProxy starts etcd's gRPC proxy before the cluster, and returns its address.
func (e *Etcd) StartProxy() string {
	e.t.Helper()
	address := FreeAddress(e.t)
	cmd := exec.Command(e.program, "grpc-proxy", "start", "--endpoints", strings.Join(e.Addresses, ","), "--listen-addr", address, "--data-dir", e.t.TempDir())
	cmd.Env = []string{"ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH}
	runDaemon(e.t, cmd, os.Kill, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return address
}

// Snapshot stops the cluster, copies its data, and starts it again. The function that
// it returns puts that data back in the same way.
func (e *Etcd) Snapshot() (putBack func()) {
	e.t.Helper()
	saved := make([]string, len(e.Dirs))
	e.KillAll()
	for i, dir := range e.Dirs {
		saved[i] = filepath.Join(e.t.TempDir(), "data")
		must.NoError(e.t, os.Mkdir(saved[i], 0o700))
		must.NoError(e.t, os.CopyFS(saved[i], os.DirFS(dir)))
	}
	e.StartAll()
	return func() {
		e.KillAll()
		e.Dirs = saved
		e.StartAll()
	}
}

func (e *Etcd) endpoint(i int) string {
	if e.tls != nil {
		return "https://" + e.Addresses[i]
	}
	return "http://" + e.Addresses[i]
}

func (e *Etcd) connect(user string) {
	config := clientv3.Config{TLS: e.tls, Username: user, Password: user, Logger: zap.NewNop()}
	config.DialOptions = []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{
		Backoff: backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1, MaxDelay: 50 * time.Millisecond}, MinConnectTimeout: 10 * time.Second,
	})}
	for i := range e.Addresses {
		config.Endpoints = append(config.Endpoints, e.endpoint(i))
	}
	client, err := clientv3.New(config)
	must.NoError(e.t, err)
	e.Client = client
	e.t.Cleanup(func() { _ = client.Close() })
}

// StartAll starts the members that are down, and waits until the cluster answers.
func (e *Etcd) StartAll() {
	e.t.Helper()
	var cluster []string
	var down []int
	for i, peer := range e.peers {
		if cluster = append(cluster, fmt.Sprintf("m%d=http://%s", i, peer)); e.stops[i] == nil {
			down = append(down, i)
		}
	}
	for n, i := range down {
		cmd := exec.Command(e.program, "--name", fmt.Sprint("m", i), "--data-dir", e.Dirs[i], "--logger", "zap", "--bcrypt-cost", "4",
			"--listen-client-urls", e.endpoint(i), "--advertise-client-urls", e.endpoint(i), "--listen-metrics-urls", "http://"+e.metrics[i],
			"--listen-peer-urls", "http://"+e.peers[i], "--initial-advertise-peer-urls", "http://"+e.peers[i],
			"--initial-cluster", strings.Join(cluster, ","), "--pre-vote")
		if e.tls != nil {
			cmd.Args = append(cmd.Args, "--cert-file", e.CertFile, "--key-file", e.KeyFile, "--trusted-ca-file", e.CAFile, "--client-cert-auth")
		}
		cmd.Env = []string{"ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH}
		// No member answers before most of them are up.
		e.commands[i], e.stops[i] = cmd, runDaemon(e.t, cmd, os.Kill, func() bool { return n < len(down)-1 || e.answers() })
	}
}

func (e *Etcd) answers() bool {
	for i := range e.Addresses {
		if e.scrape(i)["etcd_server_has_leader"] != 1 {
			return false
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, err := e.Client.Get(ctx, "ready")
	return err == nil
}

// Kill kills one member. Its data stays.
func (e *Etcd) Kill(i int) {
	if stop := e.stops[i]; stop != nil {
		e.stops[i] = nil
		stop()
	}
}

// KillAll kills every member.
func (e *Etcd) KillAll() {
	for i := range e.stops {
		e.Kill(i)
	}
}

// Signal sends a signal to a member, as to make it hang.
func (e *Etcd) Signal(i int, signal os.Signal) {
	e.t.Helper()
	must.NoError(e.t, e.commands[i].Process.Signal(signal))
}

// Leader returns the member that leads.
func (e *Etcd) Leader() (leader int) {
	e.t.Helper()
	must.Wait(e.t, wait.InitialSuccess(wait.Timeout(time.Minute), wait.Gap(50*time.Millisecond), wait.BoolFunc(func() bool {
		for leader = range e.Addresses {
			if e.stops[leader] != nil && e.scrape(leader)["etcd_server_is_leader"] == 1 {
				return true
			}
		}
		return false
	})))
	return leader
}

// Metrics returns each member's metrics, by name and labels as etcd writes them.
func (e *Etcd) Metrics() []map[string]float64 {
	all := make([]map[string]float64, len(e.Addresses))
	for i := range all {
		all[i] = e.scrape(i)
	}
	return all
}

func (e *Etcd) scrape(i int) map[string]float64 {
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + e.metrics[i] + "/metrics")
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	values := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		if end := strings.LastIndexByte(line, ' '); end > 0 && line[0] != '#' {
			values[line[:end]], _ = strconv.ParseFloat(strings.TrimSpace(line[end:]), 64)
		}
	}
	return values
}

// RequireLogin turns authentication on.
func (e *Etcd) RequireLogin() {
	e.t.Helper()
	e.addUser("root", "root")
	_, err := e.Client.AuthEnable(context.Background())
	must.NoError(e.t, err)
	e.connect("root")
}

// AddUser adds a user who may read, or also write, what is under a prefix.
func (e *Etcd) AddUser(name, password, prefix string, write bool) {
	e.t.Helper()
	e.addUser(name, password)
	permission := clientv3.PermRead
	if write {
		permission = clientv3.PermReadWrite
	}
	_, err := e.Client.RoleGrantPermission(context.Background(), name, prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(permission))
	must.NoError(e.t, err)
}

func (e *Etcd) addUser(name, password string) {
	e.t.Helper()
	ctx := context.Background()
	_, err := e.Client.RoleAdd(ctx, name)
	must.NoError(e.t, err)
	_, err = e.Client.UserAdd(ctx, name, password)
	must.NoError(e.t, err)
	_, err = e.Client.UserGrantRole(ctx, name, name)
	must.NoError(e.t, err)
}
