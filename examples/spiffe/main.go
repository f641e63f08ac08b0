// Command spiffe-demo is a client and a server that use go-spiffe for mutual TLS. It knows
// nothing of reconcile: go-spiffe finds the socket in SPIFFE_ENDPOINT_SOCKET.
//
//	spiffe-demo serve ADDRESS CLIENT_ID
//	spiffe-demo call ADDRESS SERVER_ID PAUSE
//	spiffe-demo whoami
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/spiffetls/tlsconfig"
	"github.com/spiffe/go-spiffe/v2/workloadapi"
)

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	switch {
	case len(args) == 1 && args[0] == "whoami":
		svid, err := workloadapi.FetchX509SVID(ctx)
		if err == nil {
			fmt.Println(svid.ID)
		}
		return err
	case len(args) == 3 && args[0] == "serve", len(args) == 4 && args[0] == "call":
	default:
		return errors.New("usage: spiffe-demo serve ADDRESS CLIENT_ID | call ADDRESS SERVER_ID PAUSE | whoami")
	}
	peer, err := spiffeid.FromString(args[2])
	if err != nil {
		return err
	}
	// The source keeps a stream open, and so always has the current certificate and roots.
	source, err := workloadapi.NewX509Source(ctx)
	if err != nil {
		return err
	}
	defer source.Close()
	if args[0] == "serve" {
		return serve(source, args[1], peer)
	}
	pause, err := time.ParseDuration(args[3])
	if err != nil {
		return err
	}
	client := &http.Client{Transport: &http.Transport{
		TLSClientConfig:   tlsconfig.MTLSClientConfig(source, source, tlsconfig.AuthorizeID(peer)),
		DisableKeepAlives: true, // so that each call is a handshake
	}}
	for ; ; time.Sleep(pause) {
		if err := call(client, args[1]); err != nil {
			fmt.Println("FAILED:", err)
		}
	}
}

func serve(source *workloadapi.X509Source, address string, client spiffeid.ID) error {
	server := http.Server{
		Addr: address, ReadHeaderTimeout: time.Minute,
		TLSConfig: tlsconfig.MTLSServerConfig(source, source, tlsconfig.AuthorizeID(client)),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, "hello %s", r.TLS.PeerCertificates[0].URIs[0])
		}),
	}
	return server.ListenAndServeTLS("", "")
}

func call(client *http.Client, address string) error {
	response, err := client.Get("https://" + address)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil {
		fmt.Printf("%s, from a server signed by %s\n", body, response.TLS.PeerCertificates[0].Issuer.CommonName)
	}
	return err
}
