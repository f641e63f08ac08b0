package main

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"
)

const vaultAgent = "Vault Agent"

const agentConfig = `
vault {
  address = "http://%s"
}
auto_auth {
  method "token_file" {
    config = { token_file_path = "token" }
  }
}
`

const agentTemplate = `
template {
  contents    = %q
  destination = "value.%d"
  exec {
    command = ["kill -HUP %[2]d"]
  }
}
`

// vaultAgent measures Vault Agent, which renders with consul-template. It starts no task, so it
// signals probes that run already. It will not run without a server, whose memory is not counted.
func (b *bench) vaultAgent() error {
	return b.onStage(func(server *stage) error {
		address, err := freeAddress()
		if err != nil {
			return err
		}
		if _, err := server.start("vault", "server", "-dev", "-dev-no-store-token", "-dev-root-token-id=bench", "-dev-listen-address="+address); err != nil {
			return err
		}
		err = server.poll("Vault is up", 100*time.Millisecond, func() bool {
			response, err := http.Get("http://" + address + "/v1/sys/health")
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		})
		if err != nil {
			return err
		}
		return errors.Join(b.agentChanges(changeOne, 1, address), b.agentChanges(changeFew, b.few, address))
	})
}

func (b *bench) agentChanges(work string, n int, address string) error {
	return b.onStage(func(s *stage) error {
		if _, err := s.spawnProbes(n); err != nil {
			return err
		}
		var config strings.Builder
		fmt.Fprintf(&config, agentConfig, address)
		for _, pid := range s.spawned {
			fmt.Fprintf(&config, agentTemplate, fmt.Sprintf("{{ file %q }}", s.path("input")), pid)
		}
		s.write("agent.hcl", config.String())
		s.write("token", "bench")
		s.write("input", "0")
		_, err := s.until(n, 'h', func() error {
			_, err := s.start("vault", "agent", "-config", "agent.hcl")
			return err
		})
		if err != nil {
			return err
		}
		// It looks at the file every 2 s, so a change after 1 s waits the mean time.
		err = b.median(work, vaultAgent, b.rounds, s.changing(n, time.Second, func(value string) error {
			return os.WriteFile(s.path("input"), []byte(value), 0o644)
		}))
		if work == changeFew {
			b.figures[key{memoryFew, vaultAgent}] = s.memory()
		}
		return err
	})
}
