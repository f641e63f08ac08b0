# A go-spiffe client calls a go-spiffe server over mutual TLS. The signer lives
# one minute, so you see the CA replaced with no file, no signal and no failed
# call. Needs examples/spiffe on PATH as spiffe-demo.

variable "pause" {
  type    = string
  default = "1s"
}

job "demo" {
  signer "internal" {
    ttl = "1m"
  }

  group "app" {
    network {
      port "https" {}
    }

    task "server" {
      driver = "raw_exec"

      config {
        command = "spiffe-demo"
        args    = ["serve", "${NOMAD_ADDR_https}", "spiffe://example.org/client"]
      }

      spiffe {
        id     = "spiffe://example.org/server"
        signer = "internal"
        ttl    = "45s"
      }

      service {
        name = "demo"
        port = "https"

        check {
          type     = "tcp"
          interval = "1h"
          timeout  = "2s"
        }
      }
    }

    task "client" {
      driver     = "raw_exec"
      depends_on = ["server"]

      config {
        command = "spiffe-demo"
        args    = ["call", "${NOMAD_ADDR_https}", "spiffe://example.org/server", var.pause]
      }

      spiffe {
        id     = "spiffe://example.org/client"
        signer = "internal"
        ttl    = "45s"
      }
    }
  }
}
