// Package wire holds what both ends of the driver protocol must agree on: the
// generated messages, the handshake and the encodings that they share.
package wire

import (
	"time"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Version is the protocol version. It changes only when an addition will not do.
const Version = 1

// Handshake is the go-plugin handshake of a driver.
var Handshake = plugin.HandshakeConfig{
	ProtocolVersion:  Version,
	MagicCookieKey:   "RECONCILE_PLUGIN",
	MagicCookieValue: "driver",
}

// Bytes encodes strings that need not be UTF-8.
func Bytes(list []string) [][]byte {
	var out [][]byte
	for _, s := range list {
		out = append(out, []byte(s))
	}
	return out
}

// Strings undoes [Bytes].
func Strings(list [][]byte) []string {
	var out []string
	for _, b := range list {
		out = append(out, string(b))
	}
	return out
}

// Timestamp encodes a time, and the zero time as absent.
func Timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

// Time undoes [Timestamp].
func Time(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}
