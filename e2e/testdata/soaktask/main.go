// Command soaktask is the task of the soak test. It serves mutual TLS and calls
// its peers, and reads its certificate again only on SIGHUP, its value only on SIGUSR1
// and its token only on SIGUSR2. What it holds is in local/state, and what went wrong
// in DIR/faults.
//
//	soaktask DIR NAME
package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

type task struct {
	dir, name string
	config    atomic.Pointer[tls.Config]
	token     string
	value     string
}

func main() {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2)
	t := &task{dir: os.Args[1], name: os.Args[2]}
	if err := t.run(signals); err != nil {
		t.fault(err)
		os.Exit(1)
	}
}

func (t *task) run(signals <-chan os.Signal) error {
	// The kernel holds the lock for exactly as long as this process lives.
	lock, err := syscall.Open("local/lock", syscall.O_CREAT|syscall.O_RDWR, 0o644)
	if err != nil {
		return err
	}
	if err := syscall.Flock(lock, syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return fmt.Errorf("it is a second copy: %w", err)
	}
	if err := errors.Join(t.loadCertificate(), t.loadToken(), t.loadValue()); err != nil {
		return err
	}
	socket := filepath.Join(t.dir, t.name+".sock")
	_ = os.Remove(socket) // the last process left it
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	go t.serve(listener)
	go t.call()

	for err == nil {
		state := fmt.Sprintf("%d %s %s %s", os.Getpid(), t.value, t.config.Load().Certificates[0].Leaf.SerialNumber, t.token)
		if err := errors.Join(os.WriteFile("local/state.new", []byte(state), 0o644), os.Rename("local/state.new", "local/state")); err != nil {
			return err
		}
		switch <-signals {
		case syscall.SIGHUP:
			err = t.loadCertificate()
		case syscall.SIGUSR1:
			err = t.loadValue()
		case syscall.SIGUSR2:
			err = t.loadToken()
		}
	}
	return err
}

func (t *task) loadCertificate() error {
	combined, err := os.ReadFile("secrets/tls/combined.pem")
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(combined, combined)
	if err != nil {
		return err
	}
	bundle, err := os.ReadFile("secrets/tls/ca.crt")
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(bundle) {
		return errors.Join(errors.New("ca.crt holds no root"), err)
	}
	t.config.Store(&tls.Config{
		Certificates: []tls.Certificate{pair}, RootCAs: roots, ClientCAs: roots, ServerName: "localhost",
		ClientAuth: tls.RequireAndVerifyClientCert, SessionTicketsDisabled: true, CurvePreferences: []tls.CurveID{tls.X25519},
	})
	return nil
}

func (t *task) loadToken() error {
	token, err := os.ReadFile("secrets/nomad_id.jwt")
	t.token = string(token)
	return err
}

// loadValue reads a file whose first and last lines are the value.
func (t *task) loadValue() error {
	text, err := os.ReadFile("local/value")
	lines := strings.Fields(string(text))
	if len(lines) < 2 || lines[0] != lines[len(lines)-1] {
		return errors.Join(errors.New("local/value is torn"), err)
	}
	t.value = lines[0]
	return nil
}

func (t *task) serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			t.fault(err)
			return
		}
		go t.shake(tls.Server(conn, t.config.Load()))
	}
}

func (t *task) call() {
	for {
		time.Sleep(rand.N(4 * time.Second))
		peers, _ := filepath.Glob(filepath.Join(t.dir, "*.sock")) // its own is there at least
		conn, err := net.Dial("unix", peers[rand.N(len(peers))])
		if err == nil && t.shake(tls.Client(conn, t.config.Load())) {
			t.note("handshakes", ".")
		}
	}
}

// shake reports a refused certificate. A peer that goes away is being restarted.
func (t *task) shake(conn *tls.Conn) bool {
	defer conn.Close()
	err := conn.Handshake()
	var refused *tls.CertificateVerificationError
	if errors.As(err, &refused) {
		t.fault(err)
	}
	return err == nil
}

func (t *task) fault(err error) {
	t.note("faults", fmt.Sprintf("%s %s: %v\n", time.Now().Format(time.TimeOnly), t.name, err))
}

func (t *task) note(name, text string) {
	f, err := os.OpenFile(filepath.Join(t.dir, name), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	if err == nil {
		_, err = f.WriteString(text)
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
}
