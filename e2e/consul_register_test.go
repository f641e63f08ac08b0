package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	consulapi "github.com/hashicorp/consul/api"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

const registration = "registration.consul"

func siteWithConsul(t *testing.T, consul *servers.Consul, group string) *site {
	s := newSite(t)
	s.env = []string{"CONSUL_HTTP_ADDR=" + consul.Address, "CONSUL_HTTP_TOKEN=" + consul.Token}
	s.write("job.hcl", oneGroup("", group))
	return s
}

// awaitConsul waits until the agent's services are the given ones, each as NAME:STATUS.
func (s *site) awaitConsul(consul *servers.Consul, want ...string) {
	s.t.Helper()
	s.eventually(fmt.Sprint("Consul has ", want), func() bool {
		services, _ := consul.Client.Agent().Services()
		var got []string
		for id, service := range services {
			status, _, _ := consul.Client.Agent().AgentHealthServiceByID(id)
			got = append(got, service.Service+":"+status)
		}
		slices.Sort(got)
		return services != nil && slices.Equal(got, want)
	})
}

func onlyService(t *testing.T, consul *servers.Consul, name string) (found *consulapi.AgentService) {
	services, err := consul.Client.Agent().ServicesWithFilter(fmt.Sprintf("Service == %q", name))
	must.NoError(t, err)
	must.MapLen(t, 1, services)
	for _, found = range services {
		break
	}
	return found
}

func TestServicesAreRegisteredInConsulAndMended(t *testing.T) {
	t.Parallel()
	var sick atomic.Bool
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if sick.Load() || r.URL.Path != "/up" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer web.Close()
	at, _ := url.Parse(web.URL)
	group := func(tag, more string) string {
		return fmt.Sprintf(`service {
  name = "web"
  port = %s
  tags = [%q, "a"]
  meta { index = "${NOMAD_ALLOC_INDEX}" }
  weights { passing = 5 }
  tagged_addresses { wan = "192.0.2.1:81" }
  check {
    type     = "http"
    path     = "/up"
    interval = "1s"
    timeout  = "1m"
  }
}
service {
  name     = "private"
  provider = "nomad"
}
`, at.Port(), tag) + witness("other", "") + witness("t", more)
	}
	consul := servers.StartConsul(t)
	s := siteWithConsul(t, consul, group("v1", checkedByFile(`name = "script"`, "")))
	r := s.start("run", "--consul-register", "job.hcl")
	s.awaitConsul(consul, "script:warning", "web:passing") // cat exits with 1
	s.setCheck(theTask, true)
	s.awaitConsul(consul, "script:passing", "web:passing")
	first := onlyService(t, consul, "web")
	must.Eq(t, at.Host, fmt.Sprint(first.Address, ":", first.Port))
	must.Eq(t, []string{"v1", "a"}, first.Tags)
	must.Eq(t, map[string]string{"index": "0", "external-source": "reconcile"}, first.Meta)
	must.Eq(t, 5, first.Weights.Passing)
	must.Eq(t, consulapi.ServiceAddress{Address: "192.0.2.1", Port: 81}, first.TaggedAddresses["wan"])
	must.StrNotContains(t, r.output(), "--consul-register")

	// With no engine, Consul goes on checking. The next removes what has left the job.
	r.kill()
	sick.Store(true)
	s.awaitConsul(consul, "script:passing", "web:critical")
	sick.Store(false)
	s.write("job.hcl", oneGroup("", group("v1", "")))
	r = s.start("run", "--consul-register", "job.hcl")
	s.awaitConsul(consul, "web:passing")
	must.Eq(t, first.ID, onlyService(t, consul, "web").ID)

	consul.Stop()
	s.awaitStale(registration, "is unreachable")
	consul.Start()
	s.awaitConsul(consul, "web:passing")
	s.awaitState(registration, api.Ready)

	s.write("job.hcl", oneGroup("", group("v2", "")))
	s.do("reload")
	s.eventually("the new tag alone is there", func() bool {
		services, _ := consul.Client.Agent().Services()
		return len(services) == 1 && services[first.ID] == nil
	})
	must.Eq(t, []string{"v2", "a"}, onlyService(t, consul, "web").Tags)
	must.SliceLen(t, 1, s.journal(theTask, "start"))

	s.do("stop", theTask)
	s.awaitConsul(consul)
	s.do("start", theTask)
	s.awaitConsul(consul, "web:passing")
	must.Eq(t, 0, r.interrupt())
	services, err := consul.Client.Agent().Services()
	must.NoError(t, err)
	must.MapEmpty(t, services)
}

func TestEnginesOnOneConsulAgentLeaveOtherServicesAlone(t *testing.T) {
	t.Parallel()
	consul := servers.StartConsul(t)
	must.NoError(t, consul.Client.Agent().ServiceRegister(&consulapi.AgentServiceRegistration{ID: "_nomad-task-1", Name: "nomads"}))
	task := witness("t", "service { name = \"secret\" }\nservice { name = \"web\" }")
	a, b := siteWithConsul(t, consul, task), siteWithConsul(t, consul, task)
	token := consul.NewToken(`service "web" { policy = "write" }`)
	b.env[1] = "CONSUL_HTTP_TOKEN=" + token
	first := a.start("run", "--consul-register", "job.hcl")
	second := b.start("run", "--consul-register", "--keep-tasks", "job.hcl")
	a.awaitConsul(consul, "nomads:passing", "secret:passing", "web:passing", "web:passing")

	// A refusal shows, and holds up neither the task nor its other service.
	b.await(registration, "names the service", func(r api.Resource) bool {
		return strings.Contains(r.Error, `access denied: Consul refuses to register the service "secret"`)
	})
	b.awaitState(theTask, api.Running)
	must.Eq(t, 0, first.interrupt())
	must.Eq(t, 0, second.interrupt())
	a.awaitConsul(consul, "nomads:passing", "web:passing")
	must.StrNotContains(t, second.output(), token)
}
