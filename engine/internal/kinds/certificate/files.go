package certificate

import (
	"fmt"
	"path"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	certFile       = "tls.crt"
	keyFile        = "tls.key"
	caFile         = "ca.crt"
	combinedFile   = "combined.pem"
	keystoreFile   = "keystore.p12"
	truststoreFile = "truststore.p12"
)

func fileNames(spec *jobspec.Certificate) []string {
	names := []string{certFile, keyFile, caFile, combinedFile}
	if spec.PKCS12 != nil {
		names = append(names, keystoreFile, truststoreFile)
	}
	return names
}

func (n *node) folder() string { return path.Join("secrets", n.spec.Name) }

func (n *node) password() *string {
	if n.spec.PKCS12 == nil {
		return nil
	}
	return &n.spec.PKCS12.Password
}

func samePassword(a, b *string) bool {
	return a == b || (a != nil && b != nil && *a == *b)
}

// files lays out one issuance.
func (n *node) files(pair query.Keypair) (taskdir.Files, error) {
	t, in := n.Task, func(name string) string { return path.Join(n.folder(), name) }
	files := taskdir.Files{Folder: n.folder(), List: []taskdir.File{
		t.Public(in(certFile), []byte(pair.Cert)),
		t.Secret(in(keyFile), []byte(pair.Key)),
		t.Public(in(caFile), []byte(pair.CA)),
		t.Secret(in(combinedFile), []byte(pair.Key+pair.Cert)),
	}}
	if n.spec.PKCS12 == nil {
		return files, nil
	}

	// Keystores are salted, so encoding the same content again would look like a change.
	current, meta := n.Current()
	keystore, truststore := current.File(in(keystoreFile)), current.File(in(truststoreFile))
	if keystore == nil || *current.Answer.Certificate != pair || !samePassword(meta.Password, n.password()) {
		var err error
		if keystore, truststore, err = encodeStores(pair, n.spec.PKCS12.Password); err != nil {
			return taskdir.Files{}, fmt.Errorf("encoding PKCS #12: %w", err)
		}
	}
	files.List = append(files.List, t.Secret(in(keystoreFile), keystore), t.Secret(in(truststoreFile), truststore))
	return files, nil
}
