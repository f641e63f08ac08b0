# A task with an identity, a certificate and a template. Their lives are only
# seconds long, so that you can watch each one renew. Ctrl-C stops it.
job "hello" {
  group "demo" {
    task "greeter" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args = ["-c", <<-EOT
          trap 'echo "got SIGHUP; secrets/hello.txt now says: $(cat secrets/hello.txt)"' HUP
          trap 'exit 0' TERM
          cat secrets/hello.txt
          while :; do sleep 1 & wait $!; done
        EOT
        ]
      }

      identity {
        name = "api"
        aud  = ["api.example.com"]
        ttl  = "8s"
        file = true
      }

      certificate "server" {
        dns_names = ["localhost"]
        ttl       = "9s"

        change_mode {
          mode   = "signal"
          signal = "SIGHUP"
        }
      }

      template {
        destination = "secrets/hello.txt"
        change_mode = "signal"
        data        = <<-EOT
          hello from {{ env "NOMAD_TASK_NAME" }}, whose token has the fingerprint {{ identity "api" | sha256Hex | sprig_trunc 8 }}
        EOT
      }
    }
  }
}
