# nginx demands a client certificate, and a client calls it without pause. The
# signer lives 20 seconds and each leaf 7, so within a minute you see the CA
# replaced several times with no failed handshake. Needs nginx and curl.

variable "signer_ttl" {
  type    = string
  default = "20s"
}

variable "leaf_ttl" {
  type    = string
  default = "7s"
}

job "mtls" {
  signer "internal" {
    ttl = var.signer_ttl
  }

  group "web" {
    network {
      port "https" {}
    }

    task "nginx" {
      driver = "raw_exec"

      config {
        command = "nginx"
        args    = ["-e", "stderr", "-p", "${NOMAD_TASK_DIR}/..", "-c", "local/nginx.conf"]
      }

      certificate "server" {
        signer    = "internal"
        dns_names = ["localhost"]
        usages    = ["server"]
        ttl       = var.leaf_ttl

        change_mode {
          mode   = "signal"
          signal = "SIGHUP"
        }
      }

      template {
        destination = "local/nginx.conf"
        change_mode = "signal"
        data        = <<-EOT
          daemon off;
          pid tmp/nginx.pid;
          events {}
          http {
            access_log off;
            client_body_temp_path tmp/body;
            proxy_temp_path tmp/proxy;
            fastcgi_temp_path tmp/fastcgi;
            scgi_temp_path tmp/scgi;
            uwsgi_temp_path tmp/uwsgi;
            server {
              listen 127.0.0.1:{{ env "NOMAD_PORT_https" }} ssl;
              ssl_certificate "{{ env "NOMAD_SECRETS_DIR" }}/server/tls.crt";
              ssl_certificate_key "{{ env "NOMAD_SECRETS_DIR" }}/server/tls.key";
              ssl_client_certificate "{{ env "NOMAD_SECRETS_DIR" }}/server/ca.crt";
              ssl_verify_client on;
              return 200 "$ssl_client_i_dn";
            }
          }
        EOT
      }

      service {
        name = "web"
        port = "https"

        check {
          type     = "tcp"
          interval = "10s"
          timeout  = "2s"
        }
      }
    }

    task "client" {
      driver     = "raw_exec"
      depends_on = ["nginx"]

      config {
        command = "/bin/sh"
        args    = ["local/client.sh"]
      }

      certificate "client" {
        signer = "internal"
        usages = ["client"]
        ttl    = var.leaf_ttl

        change_mode {
          mode   = "signal"
          signal = "SIGHUP"
        }
      }

      # Like a long-running program, it reads its certificates at its start and on
      # SIGHUP, and at no other time.
      template {
        destination = "local/client.sh"
        change_mode = "restart"
        data        = <<-EOT
          load() { stale=; cp secrets/client/combined.pem secrets/client/ca.crt secrets/; }
          trap 'stale=yes' HUP
          trap 'exit 0' TERM
          load
          while :; do
            [ -n "$stale" ] && load
            if issuer=$(curl --silent --show-error --fail --noproxy '*' --ipv4 --max-time 5 \
              --cert secrets/combined.pem --cacert secrets/ca.crt \
              https://localhost:{{ env "NOMAD_PORT_https" }}/ 2>&1)
            then
              [ "$issuer" = "$last" ] || echo "handshakes succeed, with a certificate from $issuer"
              last=$issuer
            else
              echo "FAILED: $issuer"
            fi
            sleep 0.1
          done
        EOT
      }
    }
  }
}
