# The job that each stored release ran. Its lives are long enough that nothing in
# those stores falls due.
job "j" {
  signer "lasting" {
    ttl = "36000d"
  }

  group "g" {
    network {
      port "http" {}
    }

    task "t" {
      driver = "raw_exec"

      config {
        command = "/bin/sleep"
        args    = ["600"]
      }

      identity {
        ttl  = "30000d"
        file = true
      }

      certificate "c" {
        signer = "lasting"
        ttl    = "30000d"

        pkcs12 {
          password = "changeit"
        }
      }

      ca_bundle "roots" {
        signers = ["lasting"]
      }

      template {
        destination = "secrets/value"
        change_mode = "restart"
        data        = <<-EOT
          {{ with nomadVar "app/db" }}{{ .password }}{{ end }} {{ sprig_uuidv4 }}
          {{ env "NOMAD_ALLOC_ID" }} {{ env "NOMAD_PORT_http" }}
        EOT
      }
    }
  }
}
