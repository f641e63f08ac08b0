package resource

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
)

// Fact is something about a resource that anyone may know, such as a certificate's serial.
type Fact struct{ Name, Value string }

// Public is the output of a shared node that has facts to show.
type Public interface {
	Facts() []Fact
}

// CertificateFacts returns what a certificate shows to anyone who connects.
func CertificateFacts(c *x509.Certificate) []Fact {
	names := slices.Clone(c.DNSNames)
	for _, ip := range c.IPAddresses {
		names = append(names, ip.String())
	}
	for _, uri := range c.URIs {
		names = append(names, uri.String())
	}
	return []Fact{
		{"Names", strings.Join(names, ", ")},
		{"Subject", c.Subject.String()},
		{"Issuer", c.Issuer.String()},
		{"Serial", fmt.Sprintf("%X", c.SerialNumber.Bytes())},
		{"Key", c.PublicKeyAlgorithm.String()},
	}
}
