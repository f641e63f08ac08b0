package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

func runCommand() *cli.Command {
	return &cli.Command{
		Name:      "run",
		Usage:     "run job files, in the foreground, until every task has ended",
		ArgsUsage: "FILE...",
		Description: `Ctrl-C stops the tasks in order, and a second one kills them. SIGHUP reloads.

  reconcile run job.hcl
  reconcile run --watch job.hcl
  reconcile run --keep-tasks --listen 127.0.0.1:4650 jobs/`,
		Flags: slices.Concat(inputFlags(), locationFlags(), []cli.Flag{
			allowReadFlag(),
			allowWriteFlag(),
			advertiseFlag(),
			&cli.StringSliceFlag{Name: "host-volume", Usage: "keep the host volume NAME in DIR, as `NAME=DIR` (default: volumes/NAME in the data directory)"},
			&cli.StringFlag{Name: "secrets-dir", TakesFile: true, Usage: "keep each task's secrets/ below `DIR`, on a tmpfs, and not in the data directory"},
			&cli.BoolFlag{Name: "no-limits", Usage: "do not enforce the tasks' resources"},
			&cli.BoolFlag{Name: "keep-tasks", Usage: "on SIGINT or SIGTERM leave the tasks running, for the next run to restore"},
			&cli.BoolFlag{Name: "once", Usage: "bring external tasks up to date and exit: 0 if all is fresh, else 1"},
			&cli.BoolFlag{Name: "watch", Usage: "reload when a job file or a variable file is saved"},
			&cli.BoolFlag{Name: "prune", Usage: "stop and forget jobs that are in the data directory and not in the files"},
			&cli.BoolFlag{Name: "consul-register", Usage: "register the services whose provider is Consul, in the agent at CONSUL_HTTP_ADDR"},
			&cli.StringFlag{Name: "listen", Usage: "serve token keys, metrics and health on `HOST:PORT`"},
			&cli.StringFlag{Name: "issuer", Usage: "the `URL` in each token's iss (default: made from --listen)"},
			durationFlag("issuer-key-ttl", "90d", "sign tokens with one key for at most `DURATION`"),
			durationFlag("secret-refresh", "30s", "read a Vault secret that has no lease every `DURATION`"),
			&cli.StringFlag{Name: "vault-token-file", TakesFile: true, Usage: "take the engine's Vault token from `FILE`, and follow its changes"},
			&cli.StringFlag{Name: "vault-role-id-file", TakesFile: true, Usage: "log the engine in to Vault with the AppRole role ID in `FILE`"},
			&cli.StringFlag{Name: "vault-secret-id-file", TakesFile: true, Usage: "read that AppRole's secret ID from `FILE`"},
			&cli.StringFlag{Name: "vault-approle-path", Usage: "the `PATH` at which AppRole is mounted (default: approle)"},
			&cli.BoolFlag{Name: "no-output", Usage: "do not show what tasks write; their logs keep it"},
			&cli.StringFlag{Name: "log-level", Value: "info", Usage: "show messages of `LEVEL` and above: trace, debug, info, warn, error or off"},
			&cli.BoolFlag{Name: "log-json", Usage: "print messages and task output as JSON, one a line"},
		}),
		Action: run,
	}
}

func run(ctx context.Context, c *cli.Command) error {
	in, err := input(c)
	if err != nil {
		return err
	}
	level := hclog.LevelFromString(c.String("log-level"))
	if level == hclog.NoLevel {
		return usagef(c, "unknown log level %q", c.String("log-level"))
	}
	if c.Bool("once") && c.Bool("watch") {
		return usagef(c, "--once exits, so there is nothing to --watch")
	}
	if c.Bool("once") && c.Bool("consul-register") {
		return usagef(c, "--once exits, so it cannot keep services in Consul")
	}
	if os.Getpid() == 1 {
		return runAsInit()
	}
	delayFirstCollection()
	ctx, interrupt := context.WithCancel(ctx)
	defer interrupt()
	leaving, leave := context.WithCancel(ctx)
	defer leave()
	console := newConsole(level, c.Bool("log-json"), leaving.Done())
	config := engine.Config{
		Input: in, Location: location(c), AllowRead: c.StringSlice("allow-read"), AllowWrite: c.StringSlice("allow-write"),
		HostVolumes: c.StringSlice("host-volume"), NoLimits: c.Bool("no-limits"), SecretsDir: c.String("secrets-dir"),
		Listen: c.String("listen"), Issuer: c.String("issuer"),
		SecretRefresh: duration(c, "secret-refresh"), IssuerKeyTTL: duration(c, "issuer-key-ttl"),
		Prune: c.Bool("prune"), KeepTasks: c.Bool("keep-tasks"), Watch: c.Bool("watch"), Once: c.Bool("once"), NotifySystemd: true,
		Logger: console.log, OnEvent: tidyAfterBursts(console.event), OnReport: console.report, OnStop: leave,
		Version: currentVersion(), ConsulRegister: c.Bool("consul-register"),
		VaultLogin: engine.VaultLogin{
			TokenFile: c.String("vault-token-file"), RoleIDFile: c.String("vault-role-id-file"),
			SecretIDFile: c.String("vault-secret-id-file"), AppRolePath: c.String("vault-approle-path"),
		},
	}
	if !c.Bool("no-output") {
		config.OnOutput = console.line
	}
	defer obeySignals(ctx, interrupt, &config)()
	defer console.close()

	err = engine.Run(ctx, config)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, api.ErrInvalid):
	case console.json:
		console.log.Error(err.Error())
	default:
		fmt.Fprintln(console.stderr, "reconcile:", printableLines(err.Error()))
	}
	return errReported
}

// obeySignals has the first SIGINT or SIGTERM end the context and the second kill
// the tasks, has SIGHUP reload, and has stopSignal stop the tasks.
func obeySignals(ctx context.Context, cancel context.CancelFunc, config *engine.Config) (stop func()) {
	reload, stopTasks, kill := make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
	config.Reload, config.Stop, config.Kill = reload, stopTasks, kill
	leave := config.OnStop

	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, stopSignal)
	// A reader of our output that goes away must not take the engine with it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		for s := range signals {
			request := kill
			switch {
			case s == syscall.SIGHUP:
				request = reload
			case s == stopSignal:
				request = stopTasks
				leave() // the engine may be past listening
			case ctx.Err() == nil:
				cancel()
				continue
			}
			select {
			case request <- struct{}{}:
			default:
			}
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}
