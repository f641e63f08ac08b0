package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"
)

// meshVariable has the test binary be a task that shakes hands with all the others
// whose addresses are in the folder that it names.
const meshVariable = "RECONCILE_TEST_MESH"

func init() {
	if folder := os.Getenv(meshVariable); folder != "" {
		fmt.Fprintln(os.Stderr, runMeshPeer(folder))
		os.Exit(1)
	}
}

// runMeshPeer reads its files at its start and on SIGHUP alone, as servers do. It
// notes each handshake in local/handshakes, with the issuer of the other's leaf.
func runMeshPeer(folder string) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	var config atomic.Pointer[tls.Config]
	load := func() error {
		pair, err := tls.LoadX509KeyPair("secrets/c/combined.pem", "secrets/c/combined.pem")
		if err != nil {
			return err
		}
		text, err := os.ReadFile("secrets/c/ca.crt")
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(text)
		config.Store(&tls.Config{
			Certificates: []tls.Certificate{pair}, RootCAs: roots, ClientCAs: roots,
			ClientAuth: tls.RequireAndVerifyClientCert, ServerName: "localhost", SessionTicketsDisabled: true,
		})
		return err
	}
	if err := load(); err != nil {
		return err
	}
	notes, err := os.OpenFile("local/handshakes", os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			server := tls.Server(conn, config.Load())
			_, _ = server.Write([]byte{1}) // the client notes a failure
			_ = server.Close()
		}
	}()
	if err := os.WriteFile(filepath.Join(folder, listener.Addr().String()), nil, 0o644); err != nil {
		return err
	}

	// Linux shares the processors out by session, and each task has its own. Peers that were
	// never idle would starve the engines and etcd, which share the one of the tests.
	for tick := time.Tick(200 * time.Millisecond); ; {
		select {
		case <-hangups:
			if err := load(); err != nil {
				return err
			}
		case <-tick:
			peers, _ := os.ReadDir(folder)
			for _, peer := range peers {
				if peer.Name() != listener.Addr().String() {
					fmt.Fprintln(notes, meshHandshake(peer.Name(), config.Load()))
				}
			}
		}
	}
}

func meshHandshake(address string, config *tls.Config) string {
	conn, err := tls.Dial("tcp", address, config)
	if err == nil {
		defer conn.Close()
		// A server's verdict on the client's certificate comes with its first data.
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	if err != nil {
		return "failed: " + err.Error()
	}
	return "ok " + address + " " + conn.ConnectionState().PeerCertificates[0].Issuer.CommonName
}
