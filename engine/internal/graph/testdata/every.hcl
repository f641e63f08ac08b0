job "j" {
  namespace = "team"

  signer "ca" {
    ttl         = "2160h"
    renew_after = "720h"
    key_type    = "ecdsa-p384"
  }

  group "g" {
    network {
      port "http" { to = 80 }
    }

    task "t" {
      driver = "d"
      env { A = "b" }
      meta { tier = "web" }

      identity "api" {
        aud         = ["api"]
        ttl         = "90m"
        env         = true
        file        = true
        change_mode = "restart"
      }

      certificate "tls" {
        signer        = "ca"
        trust         = ["default", "ca"]
        common_name   = "web"
        dns_names     = ["web.test"]
        ip_addresses  = ["127.0.0.1"]
        uris          = ["spiffe://test/web"]
        names_file    = "names.txt"
        ttl           = "2h"
        renew_after   = "1h"
        change_mode   = "signal"
        change_signal = "SIGHUP"
        pkcs12 { password = "hunter2" }
      }

      ca_bundle "roots" {
        signers = ["ca"]
        files   = ["extra.pem"]
      }

      vault {
        role         = "app"
        namespace    = "ns"
        env          = false
        disable_file = true
        change_mode  = "restart"
      }

      registry_auth "hub" {
        registries = ["docker.io"]
        username   = "me"
        identity   = "api"
      }

      template {
        data        = "x"
        destination = "local/${NOMAD_ALLOC_INDEX}.conf"
        perms       = "640"
        uid         = 1
        gid         = 2
        change_mode = "script"
        change_script {
          command = "reload"
          args    = ["--token", "abc"]
        }
        verify { command = "check" }
        wait {
          min = "1s"
          max = "4s"
        }
      }

      template {
        source      = "env.tpl"
        destination = "secrets/env"
        env         = true
        once        = true
      }

      service {
        name = "web"
        port = "http"
        tags = ["a"]
        check {
          name     = "up"
          type     = "http"
          path     = "/health"
          interval = "5s"
          timeout  = "1s"
          header { X-Probe = ["1"] }
          check_restart { limit = 3 }
        }
      }
    }
  }
}
