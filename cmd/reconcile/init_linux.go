package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// runAsInit runs this command again as a child, passes signals on to it, and reaps
// whatever ends. The engine and its drivers wait for their own children, so the
// reaping of orphans needs a process that has no others.
func runAsInit() error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("finding this program: %w", err)
	}
	signals, deaths := make(chan os.Signal, 8), make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, stopSignal)
	signal.Notify(deaths, syscall.SIGCHLD)
	// In a session of its own it gets a terminal's Ctrl-C once, from us, and not twice.
	child, err := syscall.ForkExec(self, os.Args, &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return fmt.Errorf("starting the engine under PID 1: %w", err)
	}
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil); {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return fmt.Errorf("waiting for the engine: %w", err)
		case pid == child && status.Signaled():
			return fmt.Errorf("the engine died: %s", status.Signal())
		case pid == child && status.ExitStatus() != 0:
			return errReported
		case pid == child:
			return nil
		case pid == 0:
			select {
			case <-deaths:
			case s := <-signals:
				_ = syscall.Kill(child, s.(syscall.Signal)) // not yet reaped, so the pid is still its own
			}
		}
	}
}
