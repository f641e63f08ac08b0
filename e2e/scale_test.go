package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// scaleJob is replicas of nginx that answer with their index, behind one that is a proxy. The
// proxy tries no second replica, so a request that it sends to a stopped one fails.
const scaleJob = `
locals {
  args   = ["-e", "stderr", "-c", "nginx.conf", "-p"]
  common = <<-EOT
    daemon off;
    pid nginx.pid;
    events {}
    http {
      access_log off;
      {{- range split "," "client_body,proxy,fastcgi,uwsgi,scgi" }}
      {{ . }}_temp_path ../tmp;
      {{- end }}
  EOT
}

job "scale" {
  group "web" {
    count = COUNT
    network {
      port "http" {}
    }
    service {
      name = "web"
      port = "http"
      check { type = "tcp" }
    }
    task "nginx" {
      driver         = "raw_exec"
      shutdown_delay = "3s"
      config {
        command = "nginx"
        args    = concat(local.args, [NOMAD_TASK_DIR])
      }
      template {
        destination = "local/nginx.conf"
        data        = <<-EOT
          master_process off;
          ${local.common}
            server {
              listen {{ env "NOMAD_ADDR_http" }};
              return 200 "{{ env "NOMAD_ALLOC_INDEX" }}";
            }
          }
        EOT
      }
    }
  }

  group "proxy" {
    network {
      port "http" {}
    }
    service {
      name = "proxy"
      port = "http"
      check { type = "tcp" }
    }
    task "nginx" {
      driver     = "raw_exec"
      depends_on = ["web.nginx"]
      config {
        command = "nginx"
        args    = concat(local.args, [NOMAD_TASK_DIR])
      }
      template {
        destination = "local/address"
        data        = "{{ env \"NOMAD_ADDR_http\" }}"
      }
      template {
        destination   = "local/nginx.conf"
        change_mode   = "signal"
        change_signal = "SIGHUP"
        data          = <<-EOT
          ${local.common}
            upstream web {
              {{- range nomadService "web" }}
              server {{ .Address }}:{{ .Port }};
              {{- end }}
            }
            server {
              listen {{ env "NOMAD_ADDR_http" }};
              location / {
                proxy_pass http://web;
                proxy_next_upstream off;
              }
            }
          }
        EOT
      }
    }
  }
}
`

func TestScalingDownBehindAProxyFailsNoRequest(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.env = []string{"PATH=" + filepath.Dir(servers.Require(t, "nginx")) + ":" + os.Getenv("PATH")}
	s.write("job.hcl", strings.Replace(scaleJob, "COUNT", "4", 1))
	s.start("run", "job.hcl")
	s.await("scale/proxy.0/nginx", "is healthy", func(r api.Resource) bool { return r.Healthy })
	address := s.read(s.taskPath("scale/proxy.0/nginx", "local/address"))

	var mu sync.Mutex
	answers := map[string]int{}
	var clients sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	stop := func() {
		cancel()
		clients.Wait()
	}
	defer stop()
	for range 4 {
		clients.Go(func() {
			for ctx.Err() == nil {
				answer := rollAnswer(address)
				mu.Lock()
				answers[answer]++
				mu.Unlock()
			}
		})
	}
	count := func(index int) int {
		mu.Lock()
		defer mu.Unlock()
		return answers[fmt.Sprint(index)]
	}
	s.eventually("every replica has answered", func() bool { return min(count(0), count(1), count(2), count(3)) > 0 })

	s.write("job.hcl", strings.Replace(scaleJob, "COUNT", "2", 1))
	s.do("reload")
	s.eventually("two replicas are gone", func() bool {
		status := s.status()
		return status["scale/web.2/nginx"].Address == "" && status["scale/web.3/nginx"].Address == ""
	})
	before := count(0)
	s.eventually("the others go on answering", func() bool { return count(0) > before+20 })
	stop()
	must.MapLen(t, 4, answers, must.Sprint(answers))
}
