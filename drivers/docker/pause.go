package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"runtime"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/driver"
)

// pauseImage holds one program, which sleeps for ever. The driver makes it, so that a
// group's network needs no registry.
const (
	pauseImage   = "localhost/reconcile-pause:1"
	pauseCommand = "/pause"
)

// pauseCode is that program's instructions, by architecture.
var pauseCode = map[string]struct {
	machine elf.Machine
	code    []byte
}{
	"amd64": {elf.EM_X86_64, []byte{
		0xb8, 34, 0, 0, 0, // mov eax, SYS_pause
		0x0f, 0x05, // syscall
		0xeb, 0xf7, // jmp to the start
	}},
	"arm64": {elf.EM_AARCH64, words(
		0xd2800000, 0xd2800001, 0xd2800002, 0xd2800003, // mov x0 to x3, 0
		0xd2800928, // mov x8, SYS_ppoll
		0xd4000001, // svc 0
		0x17fffffa, // b to the start
	)},
	"riscv64": {elf.EM_RISCV, words(
		0x00000513, 0x00000593, 0x00000613, 0x00000693, // li a0 to a3, 0
		0x04900893, // li a7, SYS_ppoll
		0x00000073, // ecall
		0xfe9ff06f, // j to the start
	)},
}

func words(instructions ...uint32) (code []byte) {
	for _, word := range instructions {
		code = binary.LittleEndian.AppendUint32(code, word)
	}
	return code
}

// pauseProgram returns an executable of one segment.
func pauseProgram(arch string) ([]byte, error) {
	p, ok := pauseCode[arch]
	if !ok {
		return nil, driver.Errorf(driver.ErrFatal, "a group cannot have a network on %s", arch)
	}
	const base, headerSize, segmentSize = 0x400000, 64, 56
	length := uint64(headerSize + segmentSize + len(p.code))
	file, err := binary.Append(nil, binary.LittleEndian, struct {
		Header  elf.Header64
		Segment elf.Prog64
	}{
		elf.Header64{
			Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:  uint16(elf.ET_EXEC), Machine: uint16(p.machine), Version: uint32(elf.EV_CURRENT),
			Entry: base + headerSize + segmentSize, Phoff: headerSize, Ehsize: headerSize, Phentsize: segmentSize, Phnum: 1,
		},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: base, Filesz: length, Memsz: length, Align: 1 << 16},
	})
	return append(file, p.code...), err
}

func (d *docker) ensurePauseImage(ctx context.Context) error {
	unlock, err := d.lock(ctx, pauseImage)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := d.api.ImageInspect(ctx, pauseImage); !errdefs.IsNotFound(err) {
		return err
	}
	program, err := pauseProgram(runtime.GOARCH)
	if err != nil {
		return err
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	if err := w.WriteHeader(&tar.Header{Name: pauseCommand[1:], Mode: 0o555, Size: int64(len(program))}); err != nil {
		return err
	}
	_, err = w.Write(program)
	if err := errors.Join(err, w.Close()); err != nil {
		return err
	}
	progress, err := d.api.ImageImport(ctx, client.ImageImportSource{Source: &archive, SourceName: "-"}, pauseImage, client.ImageImportOptions{})
	if err != nil {
		return err
	}
	defer progress.Close()
	_, err = io.Copy(io.Discard, progress)
	return err
}
