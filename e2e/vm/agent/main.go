// Command agent runs in the guest of package vm, and serves its shell on a serial port.
package main

import (
	"log"
	"net/rpc"
	"os"

	"golang.org/x/term"

	"github.com/reconcile/reconcile/e2e/vm"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: agent PORT")
	}
	if err := serve(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func serve(path string) error {
	port, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	if _, err := term.MakeRaw(int(port.Fd())); err != nil {
		return err
	}
	if err := rpc.Register(vm.Shell{}); err != nil {
		return err
	}
	if _, err := port.WriteString(vm.Greeting); err != nil {
		return err
	}
	rpc.ServeConn(port)
	return nil
}
