//go:build amd64 || arm64 || riscv64

package exec

import (
	"math"
	"runtime"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Offsets into struct seccomp_data, on a little-endian machine.
const (
	callNumber   = 0
	architecture = 4
	firstArg     = 16
)

// x32Calls is the first system call number of amd64's second, 32-bit interface.
const x32Calls = 0x40000000

var architectures = map[string]uint32{
	"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64, "riscv64": unix.AUDIT_ARCH_RISCV64,
}

// test compares one 32-bit word of a system call with a value.
type test struct {
	offset uint32
	mask   uint32 // zero for all bits
	cond   bpf.JumpTest
	value  uint32
}

func is(offset, value uint32) test { return test{offset: offset, cond: bpf.JumpEqual, value: value} }
func not(offset, value uint32) test {
	return test{offset: offset, cond: bpf.JumpNotEqual, value: value}
}

// arg is the offset of an argument's low half.
func arg(index uint32) uint32 { return firstArg + 8*index }

// refuse fails a call with errno if it passes all the tests.
func refuse(errno unix.Errno, tests ...test) []bpf.Instruction {
	rule := []bpf.Instruction{bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}}
	for _, t := range slices.Backward(tests) {
		check := []bpf.Instruction{bpf.LoadAbsolute{Off: t.offset, Size: 4}}
		if t.mask != 0 {
			check = append(check, bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: t.mask})
		}
		rule = slices.Concat(check, []bpf.Instruction{bpf.JumpIf{Cond: t.cond, Val: t.value, SkipFalse: uint8(len(rule))}}, rule)
	}
	return rule
}

// refuseTruncation closes each way to truncate a file without opening it for writing,
// which is all that Landlock checks before [truncateABI].
func refuseTruncation() []bpf.Instruction {
	flagsOf := map[uint32]uint32{unix.SYS_OPENAT: arg(2)}
	if runtime.GOARCH == "amd64" {
		const sysOpen = 2
		flagsOf[sysOpen] = arg(1)
	}
	program := slices.Concat(
		refuse(unix.EACCES, is(callNumber, unix.SYS_TRUNCATE)),
		// These take their flags in memory, which a filter cannot read. Callers fall back on openat.
		refuse(unix.ENOSYS, is(callNumber, unix.SYS_OPENAT2)),
		refuse(unix.ENOSYS, is(callNumber, unix.SYS_IO_URING_SETUP)))
	for call, flags := range flagsOf {
		// O_ACCMODE as a mode opens for neither reading nor writing.
		for _, mode := range []uint32{unix.O_RDONLY, unix.O_ACCMODE} {
			truncates := test{offset: flags, mask: unix.O_TRUNC | unix.O_ACCMODE, cond: bpf.JumpEqual, value: unix.O_TRUNC | mode}
			program = slices.Concat(program, refuse(unix.EACCES, is(callNumber, call), truncates))
		}
	}
	return program
}

func seccompFilter(abi int, unixSockets bool) ([]bpf.RawInstruction, error) {
	program := slices.Concat(
		// Other interfaces number their calls differently, and would slip past.
		refuse(unix.ENOSYS, not(architecture, architectures[runtime.GOARCH])),
		refuse(unix.ENOSYS, test{offset: callNumber, cond: bpf.JumpGreaterOrEqual, value: x32Calls}),
		refuse(unix.EPERM, is(callNumber, unix.SYS_SETRLIMIT), is(arg(0), unix.RLIMIT_LOCKS)),
		// These type into a terminal, for whoever reads it next.
		refuse(unix.EPERM, is(callNumber, unix.SYS_IOCTL), is(arg(1), unix.TIOCSTI)),
		refuse(unix.EPERM, is(callNumber, unix.SYS_IOCTL), is(arg(1), unix.TIOCLINUX)),
	)
	if abi < truncateABI {
		program = slices.Concat(program, refuseTruncation())
	}
	if abi < scopeABI {
		// A filter cannot tell whose a pid is, but -1 is everyone's.
		program = slices.Concat(program, refuse(unix.EPERM, is(callNumber, unix.SYS_KILL), is(arg(0), math.MaxUint32)))
	}
	// RLIMIT_LOCKS is how a task's processes are found when it stops. Nor may a task
	// set any limit of another process. The new limit is a pointer, with two halves.
	for _, sets := range []test{not(arg(2), 0), not(arg(2)+4, 0)} {
		program = slices.Concat(program,
			refuse(unix.EPERM, is(callNumber, unix.SYS_PRLIMIT64), sets, is(arg(1), unix.RLIMIT_LOCKS)),
			refuse(unix.EPERM, is(callNumber, unix.SYS_PRLIMIT64), sets, not(arg(0), 0)))
	}
	if !unixSockets {
		const typeBits = 0xf
		program = slices.Concat(program,
			refuse(unix.EACCES, is(callNumber, unix.SYS_SOCKET), is(arg(0), unix.AF_UNIX)),
			// One of a datagram pair can still send to any path.
			refuse(unix.EACCES, is(callNumber, unix.SYS_SOCKETPAIR),
				test{offset: arg(1), mask: typeBits, cond: bpf.JumpNotEqual, value: unix.SOCK_STREAM},
				test{offset: arg(1), mask: typeBits, cond: bpf.JumpNotEqual, value: unix.SOCK_SEQPACKET}),
			// io_uring opens sockets without a system call.
			refuse(unix.ENOSYS, is(callNumber, unix.SYS_IO_URING_SETUP)))
	}
	return bpf.Assemble(append(program, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}))
}
