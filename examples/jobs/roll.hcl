# Four replicas of nginx that take a changed variable one at a time.
#
#   reconcile var put roll/web greeting=hello
#   reconcile run examples/jobs/roll.hcl
#   reconcile var put roll/web greeting=goodbye    # rolls through all four
#   reconcile var put roll/web 'greeting=a"b'      # breaks one, and halts there
job "roll" {
  group "web" {
    count = 4

    network {
      port "http" {}
    }

    update {
      max_parallel     = 1
      min_healthy_time = "1s"
    }

    service {
      name = "web"
      port = "http"

      check {
        type     = "http"
        path     = "/"
        interval = "2s"
      }
    }

    task "nginx" {
      driver = "raw_exec"

      config {
        command = "nginx"
        args    = ["-e", "stderr", "-p", "${NOMAD_TASK_DIR}", "-c", "nginx.conf"]
      }

      template {
        destination = "local/nginx.conf"
        change_mode = "restart"
        data        = <<-EOT
          daemon off;
          master_process off;
          pid nginx.pid;
          events {}
          http {
            access_log off;
            {{- range split "," "client_body,proxy,fastcgi,uwsgi,scgi" }}
            {{ . }}_temp_path ../tmp;
            {{- end }}
            server {
              listen {{ env "NOMAD_ADDR_http" }};
              return 200 "{{ with nomadVar "roll/web" }}{{ .greeting }}{{ end }}";
            }
          }
        EOT
      }
    }
  }

  group "watch" {
    task "list" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args = ["-c", <<-EOT
          trap 'cat local/ready.txt' HUP
          trap 'exit 0' TERM
          cat local/ready.txt
          while :; do sleep 1 & wait $!; done
        EOT
        ]
      }

      depends_on = ["web.nginx"]

      template {
        destination = "local/ready.txt"
        change_mode = "signal"
        data        = <<-EOT
          ready:{{ range nomadService "web" }} {{ .Address }}:{{ .Port }}{{ end }}
        EOT
      }
    }
  }
}
