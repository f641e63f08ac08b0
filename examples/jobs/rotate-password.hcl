# One job sets a role's password in PostgreSQL each time a variable changes. Another
# restarts on the new password, one instance at a time, once that has succeeded.
# docs/rotate-a-password.md has the commands.
variable "pg_host" {
  type    = string
  default = "127.0.0.1"
}

variable "pg_port" {
  type    = number
  default = 5432
}

job "db" {
  type = "batch"

  group "roles" {
    task "set-password" {
      driver = "raw_exec"
      rerun  = true

      config {
        command = "/bin/sh"
        args = ["-c", <<-EOT
          psql -Xqw -v ON_ERROR_STOP=1 <<'SQL'
          \getenv password NEW_PASSWORD
          ALTER ROLE shop PASSWORD :'password';
          SQL
        EOT
        ]
      }

      env {
        PGHOST     = var.pg_host
        PGPORT     = var.pg_port
        PGUSER     = "postgres"
        PGDATABASE = "postgres"
      }

      restart {
        delay    = "2s"
        attempts = 5
        interval = "1m"
        mode     = "delay"
      }

      template {
        destination = "secrets/env"
        env         = true
        change_mode = "restart"
        data        = <<-EOT
          PGPASSWORD={{ with nomadVar "db/admin" }}{{ .password }}{{ end }}
          NEW_PASSWORD={{ with nomadVar "db/shop" }}{{ .password }}{{ end }}
        EOT
      }
    }
  }
}

job "shop" {
  group "app" {
    count = 3

    task "client" {
      driver     = "raw_exec"
      depends_on = ["db/roles/set-password"]

      # It stands in for an application with a pool: it connects once, and keeps querying.
      config {
        command = "/bin/sh"
        args = ["-c", <<-EOT
          while echo "select 'query ok';"; do sleep 0.2; done | psql -XAtw -v ON_ERROR_STOP=1
        EOT
        ]
      }

      env {
        PGHOST     = var.pg_host
        PGPORT     = var.pg_port
        PGUSER     = "shop"
        PGDATABASE = "postgres"
      }

      template {
        destination = "secrets/env"
        env         = true
        change_mode = "restart"
        data        = <<-EOT
          PGPASSWORD={{ with nomadVar "db/shop" }}{{ .password }}{{ end }}
        EOT
      }
    }
  }
}
