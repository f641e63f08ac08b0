package etcd

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// How long a silent host counts as live.
const (
	DefaultLease = 15 * time.Second
	minLease     = 3 * time.Second
	maxLease     = time.Hour
)

const urlForm = "etcd://HOST:PORT[,HOST:PORT]/PREFIX"

var (
	namePattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)
	hostPattern = regexp.MustCompile(`^[A-Za-z0-9_.:%-]+$`)
)

func isName(s string) bool { return len(s) <= 253 && namePattern.MatchString(s) }

// Config says where etcd is and how to get in.
type Config struct {
	// URL is etcd://HOST:PORT[,HOST:PORT]/PREFIX. TLS is used if a file below is
	// named, or the scheme is etcds.
	URL string

	// The files are read again for each connection, so they can be renewed.
	CAFile, CertFile, KeyFile string

	User, Password string

	// Lease is DefaultLease if zero.
	Lease time.Duration
}

// target is a [Config] that has been checked.
type target struct {
	Config
	endpoints []string
	root      string // starts and ends with a slash
	secure    bool
}

// Check reports what is wrong with c. It contacts nothing.
func (c Config) Check() error {
	_, err := c.parse()
	return err
}

func (c Config) parse() (target, error) {
	if strings.ContainsAny(c.URL, "@?") {
		// It is not quoted, as it may hold a password.
		return target{}, fmt.Errorf("--store must have the form %s; a login goes in ETCDCTL_USER and ETCDCTL_PASSWORD", urlForm)
	}
	t := target{Config: c}
	if err := t.parseURL(); err != nil {
		return target{}, fmt.Errorf("--store %q: %w; write it as %s", c.URL, err, urlForm)
	}
	if t.Lease == 0 {
		t.Lease = DefaultLease
	}
	switch {
	case t.Lease < minLease || t.Lease > maxLease || t.Lease%time.Second != 0:
		return target{}, fmt.Errorf("the etcd lease is %s; it must be whole seconds from %s to %s", t.Lease, minLease, maxLease)
	case (c.CertFile == "") != (c.KeyFile == ""):
		return target{}, errors.New("a client certificate for etcd needs both ETCDCTL_CERT and ETCDCTL_KEY")
	case strings.Contains(c.User, ":"):
		return target{}, errors.New("--store-user takes a name alone; the password goes in ETCDCTL_PASSWORD")
	case (c.User == "") != (c.Password == ""):
		return target{}, errors.New("a login to etcd needs both ETCDCTL_USER and ETCDCTL_PASSWORD")
	}
	_, err := t.tlsConfig()
	return t, err
}

func (t *target) parseURL() error {
	scheme, rest, _ := strings.Cut(t.URL, "://")
	if scheme != "etcd" && scheme != "etcds" {
		return errors.New("it does not start with etcd:// or etcds://")
	}
	t.secure = scheme == "etcds" || t.CAFile != "" || t.CertFile != ""
	hosts, prefix, _ := strings.Cut(rest, "/")
	for address := range strings.SplitSeq(hosts, ",") {
		host, port, err := net.SplitHostPort(address)
		if n, _ := strconv.ParseUint(port, 10, 64); err != nil || n == 0 || n > 65535 || !hostPattern.MatchString(host) {
			return fmt.Errorf("%q is not HOST:PORT", address)
		}
		if t.secure {
			t.endpoints = append(t.endpoints, "https://"+address)
		} else {
			t.endpoints = append(t.endpoints, "http://"+address)
		}
	}
	if prefix = strings.TrimSuffix(prefix, "/"); prefix == "" {
		return errors.New("it has no prefix")
	}
	for part := range strings.SplitSeq(prefix, "/") {
		if !isName(part) {
			return errors.New("a prefix is names of letters, digits, '_', '.' and '-', with '/' between them")
		}
	}
	t.root = "/" + prefix + "/"
	return nil
}

func (t target) tlsConfig() (*tls.Config, error) {
	if !t.secure {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if t.CAFile != "" {
		text, err := os.ReadFile(t.CAFile)
		if err != nil {
			return nil, fmt.Errorf("reading etcd's CA: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("reading etcd's CA: %s holds no certificate in PEM", t.CAFile)
		}
	}
	if t.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(t.CertFile, t.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("reading the client certificate for etcd from %s and %s: %w", t.CertFile, t.KeyFile, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// CheckNode reports whether a host may go by a name.
func CheckNode(name string) error {
	if !isName(name) {
		return fmt.Errorf("--node %q must be 1 to 253 letters, digits, '_', '.' and '-', and not start with '.' or '-'", name)
	}
	return nil
}
