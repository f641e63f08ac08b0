package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
)

// In the day's job a token lives for an hour, a certificate for 6, and the keys that sign them for 18.
const dayJob = `job "bench" {
  signer "s" {
    ttl = "%s"
  }
  %s
}`

const dayInputs = `
identity "token" {
  aud         = ["bench"]
  ttl         = "%s"
  file        = true
  change_mode = "signal"
}
certificate "server" {
  signer      = "s"
  dns_names   = ["localhost"]
  ttl         = "%s"
  change_mode = "signal"
}`

// day runs many tasks through a day of short hours, and holds what the engine and its driver
// use in the last quarter against the second.
func (b *bench) day() error {
	return b.onStage(func(s *stage) error {
		address, err := freeAddress()
		if err != nil {
			return err
		}
		s.write("job.hcl", fmt.Sprintf(dayJob, 18*b.hour, group("g", b.many, s.probe, fmt.Sprintf(dayInputs, b.hour, 6*b.hour))))
		if _, err := s.start(b.binary, "run", "--listen", address, "--issuer-key-ttl", (18 * b.hour).String(), "job.hcl"); err != nil {
			return err
		}
		samples := map[string][]float64{}
		for range b.renewals {
			// The first tasks are signalled before the last have started, so any news counts.
			if _, err := s.hear(b.many); err != nil {
				return err
			}
			if err := s.sample(address, samples); err != nil {
				return err
			}
		}
		for work, all := range samples {
			quarter := len(all) / 4
			b.figures[key{work, morning}], b.figures[key{work, us}] = slices.Min(all[quarter:2*quarter]), slices.Min(all[3*quarter:])
		}
		return nil
	})
}

func (s *stage) sample(address string, samples map[string][]float64) error {
	response, err := http.Get("http://" + address + "/metrics")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	metrics, readErr := io.ReadAll(response.Body)
	_, rest, _ := strings.Cut(string(metrics), "\ngo_goroutines ")
	var goroutines, descriptors float64
	_, scanErr := fmt.Sscan(rest, &goroutines)
	store, statErr := os.Stat(s.path(".reconcile/store.db"))
	if err := errors.Join(readErr, scanErr, statErr); err != nil {
		return err
	}
	_, supervisors := s.processes()
	for _, pid := range supervisors {
		open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid)) // one that has gone has none
		descriptors += float64(len(open))
	}
	for work, figure := range map[string]float64{
		dayMemory: s.mebibytes("Pss_Anon"), dayGoroutines: goroutines, dayDescriptors: descriptors, dayStore: float64(store.Size()) / (1 << 20),
	} {
		samples[work] = append(samples[work], figure)
	}
	return nil
}

func freeAddress() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}
