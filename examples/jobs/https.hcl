# nginx on HTTPS, with a certificate from Let's Encrypt that renews itself.
# docs/acme.md goes through it. Needs nginx, and the right to use ports 80 and 443.

variable "domain" {
  type = string
}

variable "accept_terms" {
  type = bool
}

variable "directory" {
  type    = string
  default = "letsencrypt-staging"
}

variable "webroot" {
  type    = string
  default = "/var/www/acme"
}

variable "http" {
  type    = string
  default = "0.0.0.0:80"
}

variable "https" {
  type    = string
  default = "0.0.0.0:443"
}

job "site" {
  signer "public" {
    acme {
      directory    = var.directory
      accept_terms = var.accept_terms

      # The engine answers the first challenge itself, as nginx cannot start without
      # a certificate. From then on nginx has the port, and serves the webroot.
      http_01 {
        listen  = var.http
        webroot = var.webroot
      }
    }
  }

  group "web" {
    task "nginx" {
      driver = "raw_exec"

      config {
        command = "nginx"
        args    = ["-e", "stderr", "-p", "${NOMAD_TASK_DIR}/..", "-c", "local/nginx.conf"]
      }

      certificate "site" {
        signer      = "public"
        dns_names   = [var.domain]
        change_mode = "signal"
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
              listen ${var.http};
              location /.well-known/acme-challenge/ { root "${var.webroot}"; }
              location / { return 301 https://$host$request_uri; }
            }
            server {
              listen ${var.https} ssl;
              ssl_certificate "{{ env "NOMAD_SECRETS_DIR" }}/site/tls.crt";
              ssl_certificate_key "{{ env "NOMAD_SECRETS_DIR" }}/site/tls.key";
              return 200 "Hello over HTTPS\n";
            }
          }
        EOT
      }
    }
  }
}
