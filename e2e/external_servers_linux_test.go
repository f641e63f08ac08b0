package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// hostServer is a TLS server that the test starts, as an init system would.
type hostServer struct {
	*site
	name, address, starttls string
	pidFile, tls, signal    string
}

// newHostServer gives a server the certificate that it had before reconcile came.
func (s *site) newHostServer(name string) *hostServer {
	h := &hostServer{site: s, name: name, address: servers.FreeAddress(s.t), pidFile: s.path(name + ".pid"), tls: s.path("etc/" + name), signal: "SIGHUP"}
	must.NoError(s.t, os.MkdirAll(h.tls, 0o755))
	h.selfSign()
	return h
}

func (h *hostServer) selfSign() {
	output, err := exec.Command(servers.Require(h.t, "openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
		"-subj", "/CN=before", "-keyout", h.tls+"/tls.key", "-out", h.tls+"/tls.crt").CombinedOutput()
	must.NoError(h.t, err, must.Sprint(string(output)))
	must.NoError(h.t, os.WriteFile(h.tls+"/combined.pem", []byte(h.read(h.tls+"/tls.key")+h.read(h.tls+"/tls.crt")), 0o600))
}

// daemonise runs a program that leaves a daemon behind, which the site ends with the test.
func (h *hostServer) daemonise(program string, args ...string) *hostServer {
	cmd := exec.Command(servers.Require(h.t, program), args...)
	log, err := os.Create(h.path(h.name + ".log"))
	must.NoError(h.t, err)
	defer log.Close()
	cmd.Dir, cmd.Stdout, cmd.Stderr = h.dir, log, log
	if err := cmd.Run(); err != nil {
		h.t.Fatalf("%s: %v\n%s", program, err, h.read(log.Name()))
	}
	h.eventually(h.name+" serves", func() bool { return h.pid() > 0 && h.served() != "" })
	return h
}

func (h *hostServer) configureNginx(more string) {
	h.write("nginx.conf", fmt.Sprintf(`pid %s;
events {}
http {
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  server {
    listen %s ssl;
    ssl_certificate %[3]s/tls.crt;
    ssl_certificate_key %[3]s/tls.key;
    %s
  }
}`, h.pidFile, h.address, h.tls, more))
}

func (s *site) startHostNginx() *hostServer {
	h := s.newHostServer("nginx")
	h.configureNginx("")
	return h.daemonise("nginx", "-e", "stderr", "-p", s.dir, "-c", "nginx.conf")
}

func (s *site) startHostHAProxy() *hostServer {
	h := s.newHostServer("haproxy")
	h.signal = "SIGUSR2"
	s.write("haproxy.cfg", fmt.Sprintf("global\n  maxconn 20\n  nbthread 1\nfrontend f\n  mode http\n  timeout client 5s\n  bind %s ssl crt %s/combined.pem\n", h.address, h.tls))
	return h.daemonise("haproxy", "-W", "-D", "-f", s.path("haproxy.cfg"), "-p", h.pidFile)
}

func (s *site) startHostPostgres() *hostServer {
	pg := servers.StartPostgres(s.t)
	h := &hostServer{site: s, name: "postgres", address: pg.Host + ":" + pg.Port, starttls: "postgres", pidFile: pg.Data + "/postmaster.pid", tls: pg.Data, signal: "SIGHUP"}
	h.selfSign()
	data, err := os.Stat(pg.Data)
	must.NoError(s.t, err)
	// It refuses a key that is not its own, so it works only if install keeps the owner.
	must.NoError(s.t, os.Chown(h.tls+"/tls.key", int(data.Sys().(*syscall.Stat_t).Uid), -1))
	for _, setting := range []string{"ssl = on", "ssl_cert_file = 'tls.crt'", "ssl_key_file = 'tls.key'"} {
		pg.Query("alter system set " + setting)
	}
	pg.Query("select pg_reload_conf()")
	s.eventually("PostgreSQL offers TLS", func() bool { return h.served() != "" })
	return h
}

func (h *hostServer) pid() int {
	line, _, _ := strings.Cut(h.read(h.pidFile), "\n")
	pid, _ := strconv.Atoi(line)
	return pid
}

func (h *hostServer) taskAddress() string { return "j/g.0/" + h.name }

func (h *hostServer) certificate() string { return h.taskAddress() + "/certificate.site" }

func (h *hostServer) task(timeout string) string {
	return externalTask(h.name, fmt.Sprintf("pid_file = %q", h.pidFile), fmt.Sprintf(`certificate "site" {
  dns_names     = ["example.test"]
  change_mode   = "signal"
  change_signal = %q
  install { path = %q }
  confirm {
    address  = %q
    starttls = %q
    timeout  = %q
  }
}`, h.signal, h.tls, h.address, h.starttls, timeout))
}

func serialIn(text string) string {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return ""
	}
	cert, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%X", cert.SerialNumber.Bytes())
}

// served asks openssl, so that confirm is not its own judge.
func (h *hostServer) served() string {
	cmd := exec.Command("openssl", "s_client", "-no-CAfile", "-no-CApath", "-connect", h.address)
	if h.starttls != "" {
		cmd.Args = append(cmd.Args, "-starttls", h.starttls)
	}
	output, _ := cmd.Output() // what fails prints no certificate
	return serialIn(string(output))
}

func (h *hostServer) installed() string { return serialIn(h.read(h.tls + "/tls.crt")) }

// awaitOldWorkers waits out a reload of nginx or HAProxy, whose old worker goes on answering
// for a moment beside the new one. PostgreSQL has no such workers.
func (h *hostServer) awaitOldWorkers() {
	h.t.Helper()
	if h.name != "postgres" {
		h.eventually(h.name+" has one worker", func() bool { return len(operateChildren(h.pid())) == 1 })
	}
}

// awaitNew waits until a certificate other than the old one is installed, confirmed and served.
func (h *hostServer) awaitNew(old string) string {
	h.t.Helper()
	h.eventually(h.name+" has a new certificate", func() bool { return h.installed() != old })
	h.eventually(h.name+" serves it", func() bool { return h.served() == h.installed() })
	h.awaitOldWorkers()
	h.awaitState(h.certificate(), api.Ready)
	return h.installed()
}

func TestServersThatOthersStartPresentEveryRenewal(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	all := []*hostServer{s.startHostNginx(), s.startHostHAProxy(), s.startHostPostgres()}
	args, tasks := []string{"run"}, ""
	pids, serials := map[string]int{}, map[string]string{}
	for _, h := range all {
		args, tasks = append(args, "--allow-write", h.tls), tasks+h.task("30s")
		pids[h.name], serials[h.name] = h.pid(), h.served()
	}
	args = append(args, "job.hcl")
	s.write("job.hcl", oneGroup("", tasks))
	renew := func() {
		for _, h := range all {
			s.do("rotate", h.certificate())
		}
	}
	awaitAll := func() {
		t.Helper()
		for _, h := range all {
			serials[h.name] = h.awaitNew(serials[h.name])
			must.Eq(t, pids[h.name], h.pid())
		}
	}

	first := serials["nginx"]
	r := s.start(args...)
	awaitAll()
	renew()
	awaitAll()
	s.do("status", "--check")

	// A frozen driver delivers nothing, so the engine dies with all three signals owed.
	driver := s.driverPID("external")
	s.freeze(driver)
	renew()
	for _, h := range all {
		s.eventually(h.name+" has new files", func() bool { return h.installed() != serials[h.name] })
	}
	r.kill()
	s.killProcess(driver)
	for _, h := range all {
		must.Eq(t, serials[h.name], h.served())
	}
	r = s.start(args...)
	awaitAll()

	s.do("stop")
	must.Eq(t, 0, r.wait())
	for _, h := range all {
		must.Eq(t, serials[h.name], h.served())
	}
	must.StrNotContains(t, s.do(append([]string{"run", "--once"}, args[1:]...)...), "signalled")
	backups, err := filepath.Glob(all[0].tls + "/.tls.crt.*")
	must.NoError(t, err)
	must.Len(t, 1, backups)
	must.Eq(t, first, serialIn(s.read(backups[0])))
}

func TestReloadThatFailsIsReportedUntilTheConfigIsMended(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	h := s.startHostNginx()
	before := h.served()
	s.write("job.hcl", oneGroup("", h.task("500ms")))
	r := s.start("run", "--allow-write", h.tls, "--listen", "127.0.0.1:0", "job.hcl")
	old := h.awaitNew(before)

	h.configureNginx("no_such_directive;")
	s.do("rotate", h.certificate())
	r.expect("is not confirmed: "+h.address+" presents serial "+old, 1)
	output, code := s.try("status", "--check")
	must.Eq(t, 1, code)
	must.RegexMatch(t, regexp.MustCompile(`(?s)stale.*serial\s+`+old), output)
	must.Eq(t, "unconfirmed", s.status()[h.certificate()].Reason)

	h.configureNginx("")
	h.awaitNew(old)
	r.expect("is confirmed", 1)
	s.do("status", "--check")
	must.SliceContains(t, jsonEvents(t, s.do("events", "--json")), h.taskAddress()+" signalled unconfirmed")
}

func TestOnceFailsUntilThePortPresentsTheCertificate(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	h := s.startHostNginx()
	old, once := h.served(), []string{"run", "--once", "--allow-write", h.tls, "job.hcl"}
	h.configureNginx("no_such_directive;")
	s.write("job.hcl", oneGroup("", h.task("500ms")))
	output, code := s.try(once...)
	must.Eq(t, 1, code)
	must.StrContains(t, output, "presents serial "+old)

	issued := h.installed()
	h.configureNginx("")
	s.eventually("a run succeeds", func() bool { _, code := s.try(once...); return code == 0 })
	h.awaitOldWorkers()
	must.Eq(t, issued, h.served())
}

func TestOwnTaskIsRestartedWhenItsPortIsNotConfirmed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	h := s.newHostServer("nginx")
	h.configureNginx("")
	nginx := fmt.Sprintf("exec %s -e stderr -p %s -c nginx.conf -g 'daemon off;'", servers.Require(t, "nginx"), s.dir)
	s.write("job.hcl", oneGroup("", shellTask("nginx", nginx, fmt.Sprintf(`certificate "site" {
  install {
    path  = %q
    group = "%d"
    perms = "0640"
  }
  confirm {
    address    = %q
    timeout    = "1s"
    on_failure = "restart"
  }
}`, h.tls, os.Getegid(), h.address))))
	before := h.installed()
	r := s.start("run", "--allow-write", h.tls, "job.hcl")
	old := h.awaitNew(before)
	s.do("rotate", h.certificate())
	h.awaitNew(old)
	r.expect("): certificate.site is not confirmed", 1)
	must.FileMode(t, h.tls+"/tls.key", 0o640)
}
