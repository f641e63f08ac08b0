package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// runCommands waits until the page suggests just the commands with these verbs, and pastes
// each into a shell in another folder.
func (p *page) runCommands(verbs ...string) {
	p.site.t.Helper()
	var commands []string
	p.site.eventually(fmt.Sprint("the page suggests ", verbs), func() bool {
		commands = slices.Collect(strings.Lines(p.eval(`[...document.querySelectorAll('.commands code')].map(c => c.innerText).join('\n')`)))
		return slices.EqualFunc(commands, verbs, func(command, verb string) bool { return strings.HasPrefix(command, "reconcile "+verb+" ") })
	})
	for _, command := range commands {
		cmd := exec.Command("sh", "-c", command)
		cmd.Dir, cmd.Env = "/", []string{"PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH")}
		output, err := cmd.CombinedOutput()
		must.NoError(p.site.t, err, must.Sprintf("%s\n%s", command, output))
	}
}

func TestWebViewExplainsEachTroubleAndItsCommandsRun(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("it takes some seconds")
	}
	const (
		idle    = "trap : HUP; while :; do sleep 60 & wait; done"
		oddName = `it's  "$a"`
		odd     = "-j/odd.0/" + oddName
		rolled  = "-j/roll.0/t"
	)
	s, closed := newSite(t), servers.FreeAddress(t)
	group := func(name, blocks string) string { return fmt.Sprintf("group %q {\n%s\n}\n", name, blocks) }
	s.write("value", "1")
	s.write("etc/value", "")
	s.write("job.hcl", fmt.Sprintf("job \"-j\" {\nsigner \"public\" {\nacme {\ndirectory = \"https://%s/dir\"\naccept_terms = true\nhttp_01 { listen = %q }\n}\n}\n", closed, servers.FreeAddress(t))+
		group("acme", shellTask("t", idle, "certificate \"c\" {\nsigner = \"public\"\ndns_names = [\"www.example.test\"]\n}"))+
		group("port", shellTask("t", idle, fmt.Sprintf("certificate \"c\" {\nchange_mode = \"signal\"\nconfirm { address = %q }\n}", closed)))+
		group("host", externalTask("t", fmt.Sprintf("pid_file = %q", s.path("none.pid")),
			s.valueFrom("value", fmt.Sprintf("change_mode = \"signal\"\ninstall { path = %q }", s.path("etc/value")))))+
		group("file", shellTask("t", idle, "input_timeout = \"1s\"\n"+s.valueFrom("none", "")))+
		group("odd", shellTask(oddName, "test -e local/ran || { : > local/ran; printf 'no '; sleep 0.2; echo luck; exit 3; }; "+idle, "restart {\nattempts = 0\nmode = \"fail\"\n}"))+
		group("roll", "update {\nauto_revert = true\n"+longTrial+"\n}\n"+shellTask("t", "grep -q bad local/value && exit 1; "+idle, valueOfText("restart", valueOfVariable)))+
		"}\n"+oneGroup(`type = "batch"`, shellTask("t", "! grep -q bad local/value", "rerun = true\nrestart { attempts = 0 }\n"+valueOfText("restart", valueOfVariable))))
	s.do("var", "put", "app/config", "v=good")
	p := s.openUI("--allow-write", "etc", "job.hcl")
	p.follow("Lifetimes")
	p.await("main", "For the next")
	s.start("run", "--allow-write", "etc", "job.hcl")
	s.await(rolled, "is healthy", func(r api.Resource) bool { return r.Healthy })
	s.do("var", "put", "app/config", "v=bad")

	for _, c := range []struct{ address, shows, verbs string }{
		{"-j/port.0/t/certificate.c", "(?s)stale.*Renews in.*presents no certificate.*does not present the current version", "logs"},
		{"-j/host.0/t", "(?s)failed.*its service is down", "events"},
		{"-j/host.0/t/template.local/value", `Installed at\s+` + s.path("etc/value"), ""},
		{"-j/file.0/t", "(?s)failed.*still lacks", "events"},
		{"-j/file.0/t/template.local/value", "Waits for", "events"},
		{"-j/acme.0/t/certificate.c", "(?s)pending.*Next attempt.*refused.*asked again", "events rotate"},
		{rolled, "(?s)running.*reverted to its last good files.*a newer one is held back", "logs"},
		{theTask, "(?s)failed.*status 1", "logs start"},
		{odd, "(?s)failed.*status 3.*Logs.*\\sno luck\n", "logs start"},
	} {
		// A load of each would cost the test several seconds.
		p.eval(fmt.Sprintf("history.pushState(null, '', %q), dispatchEvent(new Event('popstate'))", resourcePath(c.address)))
		p.await("main", c.shows)
		p.runCommands(strings.Fields(c.verbs)...)
	}
	p.await(".subtitle", "running")
	s.do("stop", "--", odd)
	p.await(".subtitle", "stopped")
	p.runCommands("start")
	p.await(".subtitle", "running")

	p.follow("Overview")
	p.await("h1", "6 problems")
	p.await(".cards", "(?s)acme.0/t/certificate.c\n[^\n]*\n?[^\n]*refused.*Holds up -j/acme.0/t")
	p.await(".cards", "presents no certificate")
	p.visit("/events?kind=renewals")
	p.await(".log", "installed")
}

func TestWebViewTellsAVaultSignersCheckFromARenewal(t *testing.T) {
	t.Parallel()
	v := newPKISite(t, vaultFields{"max_ttl": "2h"})
	v.newRoot("pki", "one", "8760h")
	v.useEngineToken()
	v.write("job.hcl", oneGroup(corpSigner, witness("t", corpCertificate(`ttl = "2h"`))))
	v.start("run", "job.hcl")
	v.awaitState(theTask, api.Running)
	p := v.openUI()
	p.await(".verdict", "next renewal in 1h")
	p.follow("Lifetimes")
	p.await(".chart", "(?s)signer.corp\nExpires in 36.d · Next check.*certificate.c\nExpires in [^\n]* · Renews in 1h")
	must.Eq(t, "1", p.eval("document.querySelectorAll('.track .planned').length"))

	v.newRoot("pki", "two", "8760h")
	v.do("rotate", "signer.corp")
	p.await(".rotation", `Rotation: \w+`)
}
