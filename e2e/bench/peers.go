package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

// floors measures the same work with no supervisor at all.
func (b *bench) floors() error {
	spawn := func(n int) func() (time.Duration, error) {
		return b.timed(func(s *stage) (time.Duration, error) { return s.spawnProbes(n) })
	}
	redirect := b.timed(func(s *stage) (time.Duration, error) {
		defer os.Remove(s.path("out"))
		return s.launch(1, "/bin/sh", "-c", "exec /bin/sh "+b.flood(s)+" > out")
	})
	return errors.Join(
		b.median(firstTask, floor, b.samples, spawn(1)),
		b.median(startMany, floor, b.rounds, spawn(b.many)),
		b.median(taskOutput, floor, b.rounds, redirect))
}

// supervise measures a supervisor whose configuration prepare has written.
func (b *bench) supervise(who string, prepare func(*stage), argv ...string) error {
	return b.median(startMany, who, b.rounds, b.timed(func(s *stage) (time.Duration, error) {
		prepare(s)
		took, err := s.launch(b.many, argv...)
		b.noteMemory(s, who)
		return took, err
	}))
}

func (b *bench) s6() error {
	return b.supervise("s6", func(s *stage) {
		for i := range b.many {
			s.write(fmt.Sprintf("services/%d/run", i), "#!/bin/sh "+s.probe+"\n")
		}
	}, "s6-svscan", "-c", fmt.Sprint(b.many+10), "services")
}

func (b *bench) supervisord() error {
	return b.supervise("supervisord", func(s *stage) {
		s.write("logs/.keep", "")
		s.write("supervisord.conf", strings.Join([]string{
			"[supervisord]", "nodaemon=true", "minfds=8192", "childlogdir=" + s.path("logs"),
			"[program:t]", "command=/bin/sh " + s.probe, fmt.Sprint("numprocs=", b.many), "process_name=t%(process_num)d", "",
		}, "\n"))
	}, "supervisord", "-c", "supervisord.conf")
}
