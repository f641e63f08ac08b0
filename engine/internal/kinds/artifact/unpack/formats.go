package unpack

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/therootcompany/xz"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	// maxWindow bounds the memory that a stream may ask its decoder to take.
	maxWindow = 128 << 20

	// maxOverhead bounds what an archive holds beside its files' bytes. That of a zip is read into memory.
	maxOverhead    = MaxEntries * 2 << 10
	maxZipOverhead = 48 << 20
)

func damaged(err error) error {
	if event.ReasonOf(err) != event.OtherError || errors.Is(err, context.Canceled) {
		return err
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("it ends too soon")
	}
	return event.BadArchive.Wrap(fmt.Errorf("it cannot be unpacked: %w", err))
}

// AddFile unpacks a downloaded file, or moves it in if it is not packed.
func (b *Builder) AddFile(ctx context.Context, name string, packing jobspec.Packing) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if packing.Archive == "zip" {
		return b.addZip(ctx, file, info.Size())
	}
	stream, err := decompress(bufio.NewReaderSize(file, 64<<10), packing.Compression)
	if err != nil {
		return damaged(err)
	}
	defer stream.Close()
	if packing.Archive == "tar" {
		return b.addTar(ctx, stream)
	}
	return b.add(ctx, loneName, withMode{info, 0o644}, "", func(e *taskdir.Entry) (err error) {
		if packing.Compression == "" {
			err = b.adopt(ctx, name, e)
		} else {
			err = b.store(ctx, stream, e)
		}
		if err == nil && isProgram(filepath.Join(b.Dir, e.Content)) {
			e.Mode = 0o755 // HTTP carries no mode
		}
		return err
	})
}

func isProgram(name string) bool {
	file, err := os.Open(name)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 4))
	return bytes.HasPrefix(start, []byte("#!")) || string(start) == "\x7fELF"
}

func decompress(r io.Reader, compression string) (io.ReadCloser, error) {
	switch compression {
	case "gz":
		return gzip.NewReader(r)
	case "bz2":
		return io.NopCloser(bzip2.NewReader(r)), nil
	case "xz":
		stream, err := xz.NewReader(r, maxWindow)
		return io.NopCloser(stream), err
	case "zst":
		stream, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return stream.IOReadCloser(), nil
	}
	return io.NopCloser(r), nil
}

func (b *Builder) addTar(ctx context.Context, stream io.Reader) error {
	// Next reads any number of extended headers in one call, so the stream has bounds of its own.
	left := b.MaxSize + maxOverhead
	archive := tar.NewReader(readerFunc(func(p []byte) (int, error) {
		if left < 0 {
			return 0, TooLarge(b.MaxSize)
		} else if err := ctx.Err(); err != nil {
			return 0, err
		}
		n, err := stream.Read(p)
		left -= int64(n)
		return n, err
	}))
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return damaged(err)
		}
		if err := b.addTarEntry(ctx, h, archive); err != nil {
			return err
		}
	}
	// A stream's own checksum is at its end, behind the padding. What follows that is not ours to judge.
	if _, err := io.CopyN(io.Discard, stream, 1<<20); err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, gzip.ErrHeader) {
		return damaged(err)
	}
	return nil
}

func (b *Builder) addTarEntry(ctx context.Context, h *tar.Header, content io.Reader) error {
	switch h.Typeflag {
	case tar.TypeXGlobalHeader:
		return nil
	case tar.TypeLink:
		// It becomes a copy, and counts as one.
		name, err := cleanName(h.Linkname)
		target, known := b.entries[name]
		if err != nil || !known || !target.Mode.IsRegular() {
			return refuse(h.Name, "is a hard link to what is no file of the archive")
		}
		h.Size = target.Size
		return b.add(ctx, h.Name, withMode{h.FileInfo(), target.Mode}, "", func(e *taskdir.Entry) error {
			e.Content = target.Content
			return nil
		})
	}
	return b.add(ctx, h.Name, h.FileInfo(), h.Linkname, func(e *taskdir.Entry) error { return b.store(ctx, content, e) })
}

func (b *Builder) addZip(ctx context.Context, file *os.File, size int64) error {
	listing, left := true, maxZipOverhead
	archive, err := zip.NewReader(readerAtFunc(func(p []byte, offset int64) (int, error) {
		if left -= len(p); listing && left < 0 {
			return 0, TooMany()
		}
		return file.ReadAt(p, offset)
	}), size)
	if listing = false; err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return damaged(err)
	}
	for _, f := range archive.File {
		if err := b.addZipEntry(ctx, f); err != nil {
			return err
		}
	}
	return nil
}

func (b *Builder) addZipEntry(ctx context.Context, f *zip.File) error {
	const encrypted = 1
	if f.Flags&encrypted != 0 {
		return refuse(f.Name, "is encrypted")
	}
	name, mode := strings.ReplaceAll(f.Name, `\`, "/"), f.Mode() // as some Windows programs write it
	if mode.Perm() == 0 {
		mode |= 0o644
	}
	if strings.HasSuffix(name, "/") {
		mode = fs.ModeDir | mode.Perm() | mode&0o044>>2
	}
	content, err := f.Open()
	if err != nil {
		return damaged(err)
	}
	defer content.Close()
	var link []byte
	if mode&fs.ModeSymlink != 0 {
		if link, err = io.ReadAll(io.LimitReader(content, maxPath+1)); err != nil {
			return damaged(err)
		}
	}
	return b.add(ctx, name, withMode{f.FileInfo(), mode}, string(link), func(e *taskdir.Entry) error { return b.store(ctx, content, e) })
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

type readerAtFunc func([]byte, int64) (int, error)

func (f readerAtFunc) ReadAt(p []byte, offset int64) (int, error) { return f(p, offset) }
