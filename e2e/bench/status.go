package main

import (
	"errors"
	"fmt"
	"time"
)

// status times the command again and again while ten times many tasks start. Most have no
// logs, so that the driver stays within the usual limit of 20,000 descriptors.
func (b *bench) status() error {
	return b.onStage(func(s *stage) error {
		groups := group("logged", 4*b.many, s.probe, "") + group("silent", 6*b.many, s.probe, "logs {\ndisabled = true\n}")
		started := make(chan error, 1)
		go func() {
			_, err := b.runJob(s, 10*b.many, groups)
			started <- err
		}()
		var slowest time.Duration
		for answered := false; ; {
			began := time.Now()
			// It fails at once until the engine listens.
			if err := s.command(b.binary, "status").Run(); err == nil {
				slowest, answered = max(slowest, time.Since(began)), true
			} else if answered {
				return errors.Join(fmt.Errorf("status: %w", err), <-started)
			}
			select {
			case err := <-started:
				began = time.Now()
				err = errors.Join(err, s.command(b.binary, "status").Run())
				b.figures[key{slowestStatus, us}] = max(slowest, time.Since(began)).Seconds() * 1000
				b.figures[key{slowestStatus, aSecond}] = 1000
				return err
			case <-time.After(250 * time.Millisecond):
			}
		}
	})
}
