package check

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"
)

// proxyPatience is how long a daemon's proxy is given to find that nothing is behind it.
const proxyPatience = 500 * time.Millisecond

// onlyProxied reports whether a connection to a container's published port has reached no
// listener. Docker's proxy accepts it all the same, and then hangs up. So do some servers,
// which is why the container's sockets are looked at first.
func (t Target) onlyProxied(conn net.Conn) bool {
	if t.Inside == 0 || hasListener(t.PID, t.Inside) {
		return false
	}
	_ = conn.SetReadDeadline(time.Now().Add(min(proxyPatience, t.Timeout/2))) // it fails only if the read will
	_, err := conn.Read(make([]byte, 1))
	return err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
}

// hasListener reports whether a process is in this network, where it needs no proxy, or in
// one that takes connections from outside to a port. It is false if that cannot be seen.
func hasListener(pid, port int) bool {
	table := "/proc/" + strconv.Itoa(pid) + "/net/tcp"
	theirs, err := os.Stat(table)
	if err != nil {
		return false
	}
	if ours, err := os.Stat("/proc/self/net/tcp"); err == nil && os.SameFile(ours, theirs) {
		return true
	}
	return lists(table, port) || lists(table+"6", port)
}

// lists reports whether one of the kernel's tables has a listener on a port, off loopback.
func lists(table string, port int) bool {
	file, err := os.Open(table)
	if err != nil {
		return false
	}
	defer file.Close()
	const listening = "0A"
	lines, suffix := bufio.NewScanner(file), fmt.Sprintf(":%04X", port)
	for lines.Scan(); lines.Scan(); {
		fields := strings.Fields(lines.Text())
		if len(fields) < 4 || fields[3] != listening {
			break // listeners come first
		}
		if address, ok := strings.CutSuffix(fields[1], suffix); ok && !isLoopback(address) {
			return true
		}
	}
	return false
}

// isLoopback takes an address as the tables print it: 32 bits at a time, in the host's order.
func isLoopback(address string) bool {
	var ip net.IP
	for ; len(address) >= 8; address = address[8:] {
		word, _ := strconv.ParseUint(address[:8], 16, 32)
		ip = binary.NativeEndian.AppendUint32(ip, uint32(word))
	}
	return ip.IsLoopback()
}
