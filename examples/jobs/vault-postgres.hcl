# A task that logs in to Vault with its identity, and queries PostgreSQL with
# credentials that Vault makes for it. It gets SIGHUP each time they are replaced,
# while the old ones still work. docs/vault.md has the commands that set Vault up.
variable "pg_host" {
  type    = string
  default = "127.0.0.1"
}

variable "pg_port" {
  type    = number
  default = 5432
}

job "orders" {
  group "app" {
    task "client" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args = ["-c", <<-EOT
          load() {
            # The password is all that follows the first line. The dot keeps the shell
            # from dropping newlines at its end.
            { IFS= read -r PGUSER; rest=$(cat; echo .); } < secrets/database
            export PGUSER PGPASSWORD="$${rest%.}"
          }
          trap load HUP
          trap 'exit 0' TERM
          load
          while :; do
            psql -XAtwc "select 'query ok as ' || current_user" || echo "query failed"
            sleep 0.5 & wait $!
          done
        EOT
        ]
      }

      env {
        PGHOST     = var.pg_host
        PGPORT     = var.pg_port
        PGDATABASE = "postgres"
      }

      # The task has no use for the token itself.
      vault {
        role         = "orders"
        env          = false
        disable_file = true
        change_mode  = "noop"
      }

      template {
        destination = "secrets/database"
        change_mode = "signal"
        data        = <<-EOT
          {{ with secret "database/creds/orders" -}}
          {{ .Data.username }}
          {{ .Data.password }}
          {{- end -}}
        EOT
      }
    }
  }
}
