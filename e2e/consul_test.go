package e2e

import (
	"strings"
	"testing"

	consulapi "github.com/hashicorp/consul/api"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

func newConsulSite(t *testing.T, mode, text string) (*site, *servers.Consul) {
	t.Helper()
	consul := servers.StartConsul(t)
	s := newSite(t)
	s.env = []string{"CONSUL_HTTP_ADDR=" + consul.Address, "CONSUL_HTTP_TOKEN=" + consul.Token}
	s.write("job.hcl", oneGroup("", witness("t", valueOfText(mode, text))))
	return s, consul
}

func TestConsulKeysAndServicesAreFollowed(t *testing.T) {
	t.Parallel()
	s, consul := newConsulSite(t, "signal", strings.Join([]string{
		`{{ key "app//name" }} {{ keyExists "flag" }} {{ keyOrDefault "flag@dc1" "none" }}`,
		`ls{{ range ls "dir//" }}:{{ .Key }}={{ .Value }}{{ end }}`,
		`tree{{ range tree "dir" }}:{{ .Key }}{{ end }}`,
		`up{{ range service "blue.db" }}:{{ .Port }}{{ end }}`,
		`any{{ range service "db|any" }}:{{ .Status }}{{ end }}`,
		`all{{ range services }}:{{ .Name }}{{ end }}`,
	}, " "))
	consul.Put("dir/a", "1")
	consul.Put("dir/deep/b", "2")
	r := s.start("run", "--log-level", "trace", "job.hcl")
	r.expect("consul.key app/name (absent)", 1)

	consul.Put("app/name", "canary")
	s.awaitNote(theTask, "start", "canary false none ls:a=1 tree:a:deep/b up any all:consul")

	agent := consul.Client.Agent()
	consul.Put("flag", "set")
	must.NoError(t, agent.ServiceRegister(&consulapi.AgentServiceRegistration{
		Name: "db", Port: 5432, Tags: []string{"blue"}, Check: &consulapi.AgentServiceCheck{CheckID: "db", TTL: "1h", Status: consulapi.HealthPassing},
	}))
	s.awaitNote(theTask, "HUP", "canary true set ls:a=1 tree:a:deep/b up:5432 any:passing all:consul:db")

	must.NoError(t, agent.UpdateTTL("db", "", consulapi.HealthCritical))
	_, err := consul.Client.KV().Delete("dir/a", nil)
	must.NoError(t, err)
	s.awaitNote(theTask, "HUP", "canary true set ls tree:deep/b up any:critical all:consul:db")

	shown := r.output() + s.do("status", "--json") + s.read(".reconcile/store.db")
	must.StrNotContains(t, shown, "canary")
	must.StrNotContains(t, shown, consul.Token)
}

func TestConsulOutageKeepsTheLastAnswerAndOnlyRealChangesActAfterIt(t *testing.T) {
	t.Parallel()
	s, consul := newConsulSite(t, "restart", `{{ key "k" }} {{ with nomadVar "v" }}{{ .v }}{{ end }}`)
	consul.Put("k", "one")
	s.do("var", "put", "v", "v=a")
	r := s.start("run", "job.hcl")
	s.awaitNote(theTask, "start", "one a")

	consul.Stop()
	s.awaitStale("consul.key.k", "is unreachable")
	r.kill()
	r = s.start("run", "job.hcl")
	s.awaitStale("consul.key.k", "is unreachable")
	s.do("var", "put", "v", "v=b")
	s.awaitNote(theTask, "start", "one b")
	must.Eq(t, 1, r.count("is unreachable"))

	// It comes back empty, with a lower index.
	consul.Start()
	consul.Put("k", "one")
	s.eventually("the template is ready", func() bool { return s.status()[theTask+"/template.local/value"].State == api.Ready })
	consul.Put("k", "two")
	s.awaitNote(theTask, "start", "two b")

	// The stored answer is out of date, and must not be started on.
	must.Eq(t, 0, r.interrupt())
	consul.Put("k", "three")
	s.start("run", "job.hcl")
	s.awaitNote(theTask, "start", "three b")
	must.Eq(t, []string{"one a", "one b", "two b", "three b"}, s.noteValues(theTask, "start"))
}

func TestConsulDenialEndsTheRunAtStartAndLaterFailsOnlyTheResource(t *testing.T) {
	t.Parallel()
	s, consul := newConsulSite(t, "signal", `{{ key "app/k" }}`)
	consul.Put("app/k", "one")
	other, reader := consul.NewToken(`key_prefix "other/" { policy = "read" }`), consul.NewToken(`key_prefix "app/" { policy = "read" }`)
	for variable, who := range map[string]string{
		"CONSUL_HTTP_TOKEN=" + other: "the token in CONSUL_HTTP_TOKEN (403 Permission denied)",
		"CONSUL_HTTP_TOKEN=unknown":  "the token in CONSUL_HTTP_TOKEN (403 ACL not found)",
		"CONSUL_HTTP_TOKEN=":         "the anonymous token",
	} {
		s.env[1] = variable
		output, code := s.try("run", "job.hcl")
		must.Eq(t, 1, code)
		must.StrContains(t, output, "access denied: Consul refuses to read key app/k for "+who)
		must.StrNotContains(t, output, other)
	}
	must.SliceEmpty(t, s.journal(theTask, ""))

	s.write("token", reader)
	s.env[1] = "CONSUL_HTTP_TOKEN_FILE=" + s.path("token")
	s.start("run", "job.hcl")
	s.awaitNote(theTask, "start", "one")
	self, _, err := consul.Client.ACL().TokenReadSelf(&consulapi.QueryOptions{Token: reader})
	must.NoError(t, err)
	_, err = consul.Client.ACL().TokenDelete(self.AccessorID, nil)
	must.NoError(t, err)
	consul.Put("app/k", "two") // ends the query that was let in before
	must.StrContains(t, s.awaitState("consul.key.app/k", api.Failed).Error, "access denied")

	consul.Put("app/k", "three")
	s.write("token", consul.Token)
	s.awaitNote(theTask, "HUP", "three")
	must.SliceLen(t, 1, s.journal(theTask, "start"))
}

func TestStoredConsulAnswerThatIsNowDeniedKeepsATaskButStartsNone(t *testing.T) {
	t.Parallel()
	s, consul := newConsulSite(t, "signal", `{{ key "k" }}`)
	consul.Put("k", "one")
	r := s.start("run", "job.hcl")
	s.awaitNote(theTask, "start", "one")
	r.kill()

	s.env[1] = "CONSUL_HTTP_TOKEN=unknown"
	r = s.start("run", "job.hcl")
	s.awaitState("consul.key.k", api.Failed)
	s.do("restart", "--wait", theTask)
	s.eventually("it has started again", func() bool { return len(s.journal(theTask, "start")) == 2 })
	must.Eq(t, 0, r.interrupt())

	r = s.start("run", "job.hcl")
	must.Eq(t, 1, r.wait())
	must.StrContains(t, r.output(), "access denied: Consul refuses to read key k")
	must.SliceLen(t, 2, s.journal(theTask, "start"))
}

func TestConsulListThatACLsHideIsDeniedAndOneThatIsEmptyIsNot(t *testing.T) {
	t.Parallel()
	s, consul := newConsulSite(t, "signal", "")
	consul.Put("app/k", "one")
	const db = `service "db" { policy = "read" }`
	s.env[1] = "CONSUL_HTTP_TOKEN=" + consul.NewToken(db)
	for _, c := range []struct{ call, want string }{
		{`tree "app"`, "tree app for the token in CONSUL_HTTP_TOKEN (it lacks read on that prefix)"},
		{`service "consul"`, "service consul for the token in CONSUL_HTTP_TOKEN (it lacks read on that service)"},
		{`service "db"`, "service db for the token in CONSUL_HTTP_TOKEN (it lacks read on any node)"},
		{`services`, "services for the token in CONSUL_HTTP_TOKEN (it lacks read on any service that exists)"},
	} {
		s.write("job.hcl", oneGroup("", witness("t", valueOfText("signal", "{{ "+c.call+" }}"))))
		r := s.start("run", "job.hcl")
		must.Eq(t, 1, r.wait())
		must.StrContains(t, r.output(), "access denied: Consul refuses to read "+c.want)
	}
	must.SliceEmpty(t, s.journal(theTask, ""))

	s.env[1] = "CONSUL_HTTP_TOKEN=" + consul.NewToken(db+`
node "test" { policy = "read" }
key_prefix "none/" { policy = "read" }`)
	s.write("job.hcl", oneGroup("", witness("t", valueOfText("signal", `{{ tree "none" }} {{ service "db" }}`))))
	s.start("run", "job.hcl")
	s.awaitNote(theTask, "start", "[] []")
}

func TestConsulNodesAreFollowed(t *testing.T) {
	t.Parallel()
	s, consul := newConsulSite(t, "signal",
		`{{ with node }}{{ .Node.Node }}{{ range .Services }}:{{ .Service }}{{ end }}{{ end }} all{{ range nodes }}:{{ .Node }}{{ end }} {{ (node "other").Node.Address }}`)
	r := s.start("run", "job.hcl")
	r.expect("consul.node other (absent)", 1)
	_, err := consul.Client.Catalog().Register(&consulapi.CatalogRegistration{Node: "other", Address: "127.0.0.2"}, nil)
	must.NoError(t, err)
	s.eventually("both nodes show", func() bool {
		return s.read(s.taskPath(theTask, "local/value")) == "test:consul all:other:test 127.0.0.2"
	})
	must.Eq(t, 0, r.interrupt())

	s.env[1] = "CONSUL_HTTP_TOKEN=" + consul.NewToken(`key_prefix "" { policy = "read" }`)
	s.write("job.hcl", oneGroup("", witness("t", valueOfText("signal", `{{ nodes }}`))))
	r = s.start("run", "job.hcl")
	must.Eq(t, 1, r.wait())
	must.StrContains(t, r.output(), "it lacks read on any node")
}
