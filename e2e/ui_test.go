package e2e

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// page is `reconcile ui`, open in a browser.
type page struct {
	*servers.Browser
	site   *site
	origin string
}

// openUI also fails the test if the console gets an error, or the page asks another server.
func (s *site) openUI(args ...string) *page {
	s.t.Helper()
	p := &page{Browser: servers.StartChromium(s.t), site: s}
	r := s.start(append([]string{"ui"}, args...)...)
	r.expect("\n", 1)
	printed := strings.TrimSpace(r.output())
	p.origin, _, _ = strings.Cut(printed, "/?token=")
	s.t.Cleanup(func() {
		consoleErrors, requests, _ := p.Seen()
		must.SliceEmpty(s.t, consoleErrors, must.Sprint(consoleErrors))
		for _, request := range requests {
			must.StrHasPrefix(s.t, p.origin+"/", request)
		}
	})
	p.Do("Page.navigate", servers.Params{"url": printed})
	p.await("nav", "Overview")
	return p
}

func (p *page) eval(expression string) string {
	p.site.t.Helper()
	value, err := p.Eval(expression)
	must.NoError(p.site.t, err)
	return value
}

// visit loads a path afresh, as a shared link or a reload would.
func (p *page) visit(path string) {
	p.site.t.Helper()
	p.eval("window.stale = true")
	p.Do("Page.navigate", servers.Params{"url": p.origin + path})
	p.site.eventually("the page is loaded", func() bool {
		loaded, _ := p.Eval("!window.stale && !!document.querySelector('main')")
		return loaded == "true"
	})
}

func (p *page) resize(width, height int) {
	p.Do("Emulation.setDeviceMetricsOverride", servers.Params{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
}

func resourcePath(address string) string { return "/resource?address=" + url.QueryEscape(address) }

// text returns what the first element that a selector matches shows, or nothing.
func (p *page) text(selector string) string {
	text, _ := p.Eval(fmt.Sprintf("document.querySelector(%q).innerText", selector))
	return text
}

// await waits until an element shows a pattern, and returns the match.
func (p *page) await(selector, pattern string) (match string) {
	p.site.t.Helper()
	defer func() {
		if match == "" {
			p.site.t.Logf("the page shows:\n%s", p.text("body"))
		}
	}()
	re := regexp.MustCompile(pattern)
	p.site.eventually(selector+" shows "+pattern, func() bool {
		match = re.FindString(p.text(selector))
		return match != ""
	})
	return match
}

// follow goes to the link that has a text, by the keyboard.
func (p *page) follow(text string) {
	p.site.t.Helper()
	p.site.eventually("there is a link "+text, func() bool {
		_, err := p.Eval(fmt.Sprintf("[...document.links].find(a => a.innerText.includes(%q)).focus()", text))
		return err == nil
	})
	p.Do("Input.dispatchKeyEvent", servers.Params{"type": "keyDown", "key": "Enter", "windowsVirtualKeyCode": 13, "text": "\r"})
}

func (p *page) streamed() string {
	_, _, streamed := p.Seen()
	return strings.Join(streamed, "\n")
}

func TestWebViewFollowsAnEngine(t *testing.T) {
	t.Parallel()
	const (
		task, certificate = "j/g.0/app", "j/g.0/app/certificate.site"
		canary            = "canary-7f3a"
		hostile           = `<img src=x onerror="document.title='owned'">`
		oddName           = `local/"it's<b>"`
	)
	s := newSite(t)
	s.write("hostile", hostile+"\x1b[2J\n")
	s.write("job.hcl", "variable \"pw\" {\n sensitive = true\n}\n"+oneGroup("", shellTask("app", "cat "+s.path("hostile")+"; exec sleep 600",
		valueOfText("restart", valueOfVariable)+fmt.Sprintf("template {\n destination = %q\n data = \"${var.pw}\"\n}\n", oddName)+
			"certificate \"site\" {\n dns_names = [\"site.test\", \"${var.pw}.test\"]\n change_mode = \"noop\"\n}\n"+
			"identity {\n name = \"api\"\n aud = [\"billing\"]\n ttl = \"1h\"\n file = true\n}\n")))
	p := s.openUI()
	p.await("main", "No engine is running")
	r := s.start("run", "--var", "pw="+canary+"-hcl", "job.hcl")
	p.await(".card", "(?s)template.local/value.*Waits for.*app/config.*Holds up.*"+task)
	p.follow("template.local/value")
	p.await("main", `var.app/config\s+○\s+absent`)
	p.follow("Overview")
	s.do("var", "put", "app/config", "v="+canary+"-1")
	p.await("h1", "All is well")

	t.Log("a renewal appears without a reload, and leaves the selection alone")
	p.visit(resourcePath(certificate))
	p.await("dl", "site.test")
	first := p.await("dl", `Serial\s+\w+`)
	p.eval("getSelection().selectAllChildren(document.querySelector('h1'))")
	s.do("rotate", certificate)
	s.eventually("the serial changes", func() bool { return p.await("dl", `Serial\s+\w+`) != first })
	p.await(".log", "(?s)renewed.*asked for by hand")
	must.Eq(t, certificate, strings.TrimSpace(p.eval("getSelection()")))
	p.visit(resourcePath(task + "/identity.api"))
	p.await("dl", `Audience\s+billing`)

	t.Log("a restart leads to the variable that caused it")
	p.visit(resourcePath(task))
	s.do("var", "put", "app/config", "v="+canary+"-2")
	p.await(".log", "restarted")
	p.await("main", `(?s)template.local/value\s+.{1,3}\s+ready\s+restart\s+. has the current version`)

	t.Log("names and output stay text")
	p.await(".output", regexp.QuoteMeta(hostile+`\x1b[2J`))
	p.await("main", regexp.QuoteMeta("template."+oddName))
	must.Eq(t, "0", p.eval("document.querySelectorAll('main img, main b').length"))
	p.follow("variable app/config changed")
	p.await("h1", "^var.app/config$")

	p.follow("Show in the graph")
	p.await(".selection", "would disturb 1 task")
	must.Eq(t, "app,template.local/value", p.eval("[...document.querySelectorAll('.node.disturbs .name')].map(n => n.innerText)"))
	p.follow("certificate.site")
	p.await(".selection", "needs 1 node would disturb 0 tasks")
	p.follow("Lifetimes")
	p.await(".chart", "(?s)signer.default.*certificate.site.*Expires in")
	s.eventually("the forecast continues the bars", func() bool { return p.eval("!!document.querySelector('.track .future')") == "true" })

	t.Log("the engine is killed and comes back, under a filter that keeps the focus")
	p.visit("/events?kind=tasks")
	p.await("h1", "Events")
	p.eval("document.querySelector('input').focus()")
	p.Do("Input.insertText", servers.Params{"text": "restored"})
	p.await("main", "No event matches")
	r.kill()
	p.await(".notice", "The engine has gone away")
	must.Eq(t, "true", p.eval("document.querySelector('main').matches('.old')"))
	s.start("run", "--var", "pw="+canary+"-hcl", "job.hcl")
	p.await(".log", "restored")
	s.eventually("the notice goes", func() bool { return p.text(".notice") == "" })
	must.Eq(t, "?kind=tasks&q=restored,restored", p.eval("[location.search, document.activeElement.value]"))

	t.Log("a page that is hidden stops following, and does not take its data for current")
	const setHidden = "Object.defineProperty(document, 'hidden', {value: %t, configurable: true}), document.dispatchEvent(new Event('visibilitychange'))"
	p.follow("Overview")
	p.eval(fmt.Sprintf(setHidden, true))
	p.await("h1", "not known")
	p.eval(fmt.Sprintf(setHidden, false))
	p.await("h1", "All is well")

	t.Log("no secret was sent")
	sent := p.streamed() + p.eval("fetch('/data/forecast?until=1d&key=' + localStorage.getItem('key')).then(r => r.text())")
	must.StrContains(t, sent, "(sensitive).test")
	must.StrContains(t, sent, `"tallies"`)
	for _, secret := range []string{canary, "PRIVATE KEY", "eyJ"} {
		must.StrNotContains(t, sent, secret)
	}
}

func TestWebViewPutsAVaultOutageFirstWithItsCause(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.put("app/db", "canary-from-vault")
	v.write("job.hcl", oneGroup("", witness("a", valueOfText("restart", valueOfVariable))+witness("t", vaultBlock+vaultValue("app/db", "restart"))))
	v.run("--secret-refresh", "200ms")
	v.awaitState(vaultTask, api.Running)
	p := v.openUI()
	p.await("h1", "1 problem needs attention")

	v.proxy.set(vaultUnavailable)
	p.await("h1", "2 problems need attention")
	p.await(".card", "(?s)stale.*secret.secret/app/db.*is unreachable: it answers 503.*Next attempt.*Holds up.*t/template.local/value.*vault status")
	v.proxy.set(vaultUp)
	p.await("h1", "1 problem needs attention")
	must.StrNotContains(t, p.streamed(), "canary-from-vault")
}

func TestWebViewOfFilesFollowsEachSave(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := oneGroup("", shellTask("app", "sleep 600", "env {\n PASSWORD = \"canary\" }\ncertificate \"site\" {\n dns_names = [\"a.test\"]\n ttl = \"1d\"\n change_mode = \"signal\"\n}\n"))
	s.write("job.hcl", job)
	p := s.openUI("job.hcl")
	p.await("h1", "The job files have 1 error")
	p.await(".card", `job.hcl:\d+`)

	job = strings.Replace(job, `"canary" }`, "\"canary\"\n}", 1)
	s.write("job.hcl", job)
	p.await("h1", "The job files are valid")
	p.follow("Graph")
	p.await(".canvas", "(?s)certificate.site.*signer.default")
	p.follow("Lifetimes")
	p.await(".chart", `certificate.site\s+renew \d+ times, about every 1\dh`)
	s.write("job.hcl", strings.Replace(job, `"1d"`, `"3d"`, 1))
	p.await(".chart", `certificate.site\s+renew \d times, about every [12]d`)
	must.StrNotContains(t, p.streamed(), "canary")
	must.DirNotExists(t, s.path(".reconcile"))
}
