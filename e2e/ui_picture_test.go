package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

var pictures = flag.String("pictures", "", "save a picture of each web view, in each theme and width, in this `folder`")

// pictureJob has something of each kind that the views draw.
func pictureJob() string {
	const serve = `trap : HUP; echo "listening on $NOMAD_ADDR_http"; echo "cache is cold" >&2; while :; do sleep 60 & wait; done`
	certificate := func(name, ttl string) string {
		return fmt.Sprintf("certificate %q {\n dns_names = [\"%s.shop.test\"]\n ttl = %q\n change_mode = \"signal\"\n}\n", name, name, ttl)
	}
	template := func(destination, mode, path string) string {
		return fmt.Sprintf("template {\n destination = %q\n change_mode = %q\n data = %q\n}\n", destination, mode, `{{ with nomadVar "`+path+`" }}{{ .v }}{{ end }}`)
	}
	identity := "identity {\n name = \"billing\"\n aud = [\"billing\"]\n ttl = \"20m\"\n file = true\n}\n"
	const port = "network {\n port \"http\" {}\n}\n"
	return "job \"shop\" {\ngroup \"api\" {\ncount = 3\n" + port + quickRoll +
		shellTask("server", serve, certificate("api", "1h")+identity+template("local/api.conf", "restart", "shop/api")) +
		"}\ngroup \"edge\" {\n" + port + shellTask("proxy", serve, certificate("www", "45m")+template("local/routes.conf", "signal", "shop/routes")) +
		shellTask("mailer", serve, template("secrets/smtp.env", "restart", "shop/smtp")) + "}\n}\n"
}

const selectionIsInView = "[...document.querySelectorAll('.node.selected')].map(n => n.getBoundingClientRect()).every(r => r.left >= 0 && r.right <= innerWidth)"

// TestWebViewFitsEachWidth also makes the pictures: see `make pictures`.
func TestWebViewFitsEachWidth(t *testing.T) {
	t.Parallel()
	const task = "shop/api.0/server"
	s := newSite(t)
	s.write("shop.hcl", pictureJob())
	s.do("var", "put", "shop/api", "v=1")
	s.do("var", "put", "shop/routes", "v=1")
	s.start("run", "shop.hcl")
	s.awaitState(task, api.Running)
	s.do("var", "put", "shop/api", "v=2")
	s.await(task, "has restarted", func(r api.Resource) bool { return r.Restarts > 0 && r.Healthy })
	p := s.openUI()

	for name, view := range map[string]struct{ path, last string }{
		"overview":    {"/", "(?s)needs attention.*proxy"},
		"lifetimes":   {"/lifetimes", "signal SIGHUP"},
		"graph":       {"/graph?select=shop/api/server/template.local/api.conf", "would disturb 3 tasks"},
		"events":      {"/events", "restarted"},
		"task":        {resourcePath(task), "(?s)Starts and stops.*cache is cold"},
		"certificate": {resourcePath(task + "/certificate.api"), "(?s)has the current version.*created"},
	} {
		check := func(width int) {
			must.Eq(t, fmt.Sprint(width), p.eval("document.documentElement.scrollWidth"), must.Sprint(name))
			must.Eq(t, "true", p.eval(selectionIsInView), must.Sprint(name))
			if *pictures != "" {
				p.savePictures(fmt.Sprint(name, "-", width))
			}
		}
		p.resize(390, 1100)
		p.visit(view.path)
		p.await("main", view.last)
		check(390)
		p.resize(1200, 760)
		check(1200)
	}

	t.Log("a node is brought into view each time that a link leads to it")
	p.resize(390, 1100)
	p.visit(resourcePath(task))
	for range 2 {
		p.follow("Show in the graph")
		p.await(".selection", "needs")
		must.Eq(t, "true", p.eval(selectionIsInView))
		p.follow("shop/api/server")
		p.await("h1", task)
	}
}

func (p *page) savePictures(name string) {
	for theme := range strings.SplitSeq("light dark", " ") {
		p.Do("Emulation.setEmulatedMedia", servers.Params{"features": []servers.Params{{"name": "prefers-color-scheme", "value": theme}}})
		must.NoError(p.site.t, os.WriteFile(filepath.Join(*pictures, name+"-"+theme+".png"), p.Screenshot(), 0o644))
	}
}
