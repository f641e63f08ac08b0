package certificate

import (
	"fmt"
	"path"
	"slices"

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

// paths returns the files of a block, and those of them that hold no key.
func paths(spec *jobspec.Certificate) (all, public []string) {
	dir := folder(spec) + "/"
	public, keys := []string{dir + certFile, dir + caFile}, []string{dir + keyFile, dir + combinedFile}
	if spec.PKCS12 != nil {
		public, keys = append(public, dir+truststoreFile), append(keys, dir+keystoreFile)
	}
	return slices.Concat(public, keys), public
}

func folder(spec *jobspec.Certificate) string { return "secrets/" + spec.Name }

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
	if n.inMemory {
		return taskdir.Files{}, nil
	}
	t, in := n.Task, func(name string) string { return path.Join(folder(n.spec), name) }
	files := taskdir.Files{Folder: folder(n.spec), List: []taskdir.File{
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
