// Command bench measures reconcile, the floor that the machine sets, and each peer
// that is installed, on the same work in one run. docs/benchmarks.md has the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"syscall"
)

func main() {
	binary := flag.String("binary", "bin/reconcile", "the `program` to measure")
	only := flag.String("only", "", "measure only the work whose name matches this `regexp`")
	peers := flag.Bool("peers", true, "measure the peers that are installed")
	corpus := flag.String("corpus", "", "a `folder` of job files to time validation on")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	filter, err := regexp.Compile(*only)
	if err == nil {
		*binary, err = filepath.Abs(*binary)
	}
	if err == nil {
		err = run(ctx, os.Stdout, options{size: full, binary: *binary, only: filter, peers: *peers, corpus: *corpus})
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}
