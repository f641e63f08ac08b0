job "shop" {
  group "web" {
    task "app" {
      driver = "raw_exec"

      # Stands in for a server: it reads its config at start, and again on SIGHUP.
      config {
        command = "/bin/sh"
        args    = ["-c", "trap : HUP; while :; do cat local/app.conf; sleep 3600 & wait; kill $!; done"]
      }

      # Writes tls.crt, tls.key and ca.crt to secrets/server/. The CA rotates by itself.
      certificate "server" {
        dns_names   = ["localhost"]
        change_mode = "signal"
      }

      template {
        destination = "local/app.conf"
        change_mode = "signal"
        data        = <<-EOT
          greeting = {{ with nomadVar "shop/web" }}{{ .greeting }}{{ end }}
        EOT
      }
    }
  }
}
