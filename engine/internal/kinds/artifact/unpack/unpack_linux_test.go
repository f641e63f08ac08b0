package unpack

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/jobspec"
)

const testLimit = 1 << 20

var asTar, asZip = jobspec.Packing{Archive: "tar"}, jobspec.Packing{Archive: "zip"}

// tarOf takes items such as "dir/", "file=text", "symlink->target", "hardlink=>target" and "pipe|".
func tarOf(t testing.TB, items ...string) []byte {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, item := range items {
		h, text := &tar.Header{Name: item, Typeflag: tar.TypeDir, Mode: 0o6777}, ""
		if name, target, ok := strings.Cut(item, "->"); ok {
			h.Typeflag, h.Name, h.Linkname = tar.TypeSymlink, name, target
		} else if name, target, ok := strings.Cut(item, "=>"); ok {
			h.Typeflag, h.Name, h.Linkname = tar.TypeLink, name, target
		} else if name, content, ok := strings.Cut(item, "="); ok {
			h.Typeflag, h.Name, h.Size, text = tar.TypeReg, name, int64(len(content)), content
		} else if strings.HasSuffix(item, "|") {
			h.Typeflag = tar.TypeFifo
		}
		must.NoError(t, w.WriteHeader(h))
		_, err := w.Write([]byte(text))
		must.NoError(t, err)
	}
	must.NoError(t, w.Close())
	return out.Bytes()
}

func zipOf(t testing.TB, items ...string) []byte {
	t.Helper()
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, item := range items {
		name, text, _ := strings.Cut(strings.Replace(item, "->", "=", 1), "=")
		h := &zip.FileHeader{Name: name, Method: zip.Deflate}
		if strings.Contains(item, "->") {
			h.SetMode(fs.ModeSymlink | 0o777)
		}
		f, err := w.CreateHeader(h)
		must.NoError(t, err)
		_, err = f.Write([]byte(text))
		must.NoError(t, err)
	}
	must.NoError(t, w.Close())
	return out.Bytes()
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

func unpack(t *testing.T, data []byte, packing jobspec.Packing, a jobspec.Artifact) ([]taskdir.Entry, error) {
	t.Helper()
	b := &Builder{Dir: t.TempDir(), MaxSize: testLimit, Worked: func(int64) {}}
	name := filepath.Join(b.Dir, "download")
	must.NoError(t, os.WriteFile(name, data, 0o600))
	err := b.AddFile(t.Context(), name, packing)
	if err == nil {
		_, _, err = b.Finish()
	}
	if err != nil {
		return nil, err
	}
	a.Download.Packing, a.Destination, a.Filename = packing, "local/x", "lone"
	return Select(b.Dir, &a)
}

func listing(t *testing.T, data []byte, packing jobspec.Packing, a jobspec.Artifact) string {
	t.Helper()
	entries, err := unpack(t, data, packing, a)
	must.NoError(t, err)
	var lines []string
	for _, e := range entries {
		if e.From != "" {
			text, err := os.ReadFile(e.From)
			must.NoError(t, err)
			e.Content = string(text)
		}
		lines = append(lines, strings.TrimSpace(fmt.Sprint(strings.TrimPrefix(e.Path, "local/"), " ", e.Mode, " ", e.Content)))
	}
	return strings.Join(lines, ", ")
}

func TestArchivesKeepTheirLinksAndLoseTheirSpecialBits(t *testing.T) {
	must.Eq(t, "x drwxr-xr-x, x/a drwxr-xr-x, x/a/f -rwxr-xr-x 2, x/a/up L--------- ../a/../h, x/h -rwxr-xr-x 2",
		listing(t, tarOf(t, "./", "./a/f=1", "a/f=2", "h=>a/f", "a/up->../a/../h"), asTar, jobspec.Artifact{}))
	must.Eq(t, "x drwxr-xr-x, x/a drwxr-xr-x, x/a/f -rw-r--r-- 1, x/l L--------- a/f, x/run -rwxr-xr-x 2",
		listing(t, zipOf(t, `a\f=1`, "l->a/f", "run=2"), asZip, jobspec.Artifact{Command: "x/run"}))
}

func TestAPartOfAnArchiveCanBePicked(t *testing.T) {
	archive := tarOf(t, "app-1/bin/f=1", "app-1/bin.old/f=2", "app-1/etc/l->../bin/f", "elsewhere->/etc")
	must.Eq(t, "x drwxr-xr-x, x/f -rwxr-xr-x 1", listing(t, archive, asTar, jobspec.Artifact{Subpath: "app-*/bin"}))
	must.Eq(t, "x -rwxr-xr-x 1", listing(t, archive, asTar, jobspec.Artifact{Subpath: "*/bin/f", AsFile: true}))
	for want, a := range map[string]jobspec.Artifact{
		`has no "lib"`: {Subpath: "lib"}, "must match one": {Subpath: "*/bin*"}, "needs one file": {AsFile: true}, `"l" leads outside`: {Subpath: "*/etc"},
	} {
		_, err := unpack(t, archive, asTar, a)
		must.ErrorContains(t, err, want)
	}
}

func TestEachCompressionReadsWhatItsProgramWrites(t *testing.T) {
	must.Eq(t, "x drwxr-xr-x, x/lone -rw-r--r-- text", listing(t, []byte("text"), jobspec.Packing{}, jobspec.Artifact{}))
	for compression, program := range map[string]string{"gz": "gzip", "bz2": "bzip2", "xz": "xz", "zst": "zstd"} {
		t.Run(compression, func(t *testing.T) {
			if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") != "true" {
				t.Skip("run make tools:", err)
			}
			compress := func(data []byte) []byte {
				cmd := exec.Command(program, "-c")
				cmd.Stdin = bytes.NewReader(data)
				out, err := cmd.Output()
				must.NoError(t, err)
				return out
			}
			archive, packing := compress(tarOf(t, "f=1")), jobspec.Packing{Archive: "tar", Compression: compression}
			must.Eq(t, "x drwxr-xr-x, x/f -rwxr-xr-x 1", listing(t, archive, packing, jobspec.Artifact{}))
			must.Eq(t, "x -rwxr-xr-x #!/bin/sh", listing(t, compress([]byte("#!/bin/sh")), jobspec.Packing{Compression: compression}, jobspec.Artifact{AsFile: true}))
			_, err := unpack(t, archive[:len(archive)-3], packing, jobspec.Artifact{})
			must.Eq(t, event.BadArchive, event.ReasonOf(err))
			_, err = unpack(t, compress(make([]byte, 2*testLimit)), jobspec.Packing{Compression: compression}, jobspec.Artifact{})
			must.ErrorContains(t, err, "larger than its max_size of 1MiB")
		})
	}
}

func TestHostileArchivesAreRefusedByName(t *testing.T) {
	half, tgz := strings.Repeat("0", testLimit/2+1), jobspec.Packing{Archive: "tar", Compression: "gz"}
	badSum := gzipped(tarOf(t, "f=1"))
	badSum[len(badSum)-5]++
	var deep []string
	for i := range MaxEntries/50 + 1 {
		deep = append(deep, fmt.Sprint(i, strings.Repeat("/d", 50), "/"))
	}
	for name, c := range map[string]struct {
		data    []byte
		packing jobspec.Packing
		want    string
	}{
		"dots":            {tarOf(t, "ok=1", "a/../../evil=1"), asTar, `"a/../../evil" is outside`},
		"absolute":        {tarOf(t, "/evil=1"), asTar, `"/evil" is outside`},
		"zip dots":        {zipOf(t, `..\evil=1`), asZip, `"../evil" is outside`},
		"absolute link":   {tarOf(t, "l->/etc"), asTar, `link "l" leads outside`},
		"zip link":        {zipOf(t, "a/l->../../x"), asZip, `link "a/l" leads outside`},
		"chain of links":  {tarOf(t, "a->here/..", "here->."), asTar, `link "a" leads outside`},
		"loop of links":   {tarOf(t, "a->b", "b->a"), asTar, "too many links"},
		"through a link":  {tarOf(t, "l->..", "l/evil=1"), asTar, `"l/evil" is below "l"`},
		"link for folder": {tarOf(t, "d/f=1", "d->.."), asTar, `"d" is both`},
		"top as a link":   {tarOf(t, ".->/etc"), asTar, `"." is both`},
		"hard link":       {tarOf(t, "h=>../store.db"), asTar, `"h" is a hard link`},
		"pipe":            {tarOf(t, "p|"), asTar, `"p|" is a device, a pipe`},
		"escapes in name": {tarOf(t, "/\x1b[2J=1"), asTar, `"/\x1b[2J"`},
		"long name":       {tarOf(t, strings.Repeat("n", 256)+"=1"), asTar, "too long a name"},
		"bomb":            {gzipped(tarOf(t, "a="+half, "b="+half)), tgz, "max_size"},
		"zip bomb":        {zipOf(t, "a="+half, "b="+half), asZip, "max_size"},
		"hard link bomb":  {tarOf(t, "a="+half, "b=>a"), asTar, "max_size"},
		"many folders":    {tarOf(t, deep...), asTar, "more than 200000"},
		"huge window":     {[]byte("\x28\xb5\x2f\xfd\x00\xa8\x01\x00\x00"), jobspec.Packing{Compression: "zst"}, "window size"},
		"wrong CRC":       {badSum, tgz, "invalid checksum"},
		"cut short":       {tarOf(t, "f="+half)[:2000], asTar, "ends too soon"},
		"a web page":      {[]byte("<html>Sign in to continue</html>"), asZip, "not a valid zip"},
		"empty":           {tarOf(t), asTar, "is empty"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := unpack(t, c.data, c.packing, jobspec.Artifact{})
			must.ErrorContains(t, err, c.want)
			must.SliceContains(t, []event.Reason{event.BadArchive, event.TooLarge}, event.ReasonOf(err))
		})
	}
}

func FuzzArchive(f *testing.F) {
	f.Add(tarOf(f, "a/f=1", "l->a/f", "h=>a/f"), uint8(0))
	f.Add(zipOf(f, "a/f=1", "l->a/f"), uint8(1))
	f.Add([]byte("\xfd7zXZ\x00\x00\x04\xe6\xd6\xb4F\x02\x00!\x01\x16\x00\x00\x00t/\xe5\xa3\x01\x00\x00a\x00\x00\x00\x00"), uint8(2))
	f.Fuzz(func(t *testing.T, data []byte, format uint8) {
		packings := []jobspec.Packing{asTar, asZip, {Compression: "xz"}, {Compression: "zst"}}
		entries, _ := unpack(t, data, packings[int(format)%len(packings)], jobspec.Artifact{})
		var size int64
		for _, e := range entries {
			size += e.Size
			must.StrHasPrefix(t, "local/x/", e.Path+"/")
			must.False(t, filepath.IsAbs(e.Content))
			must.Zero(t, e.Mode&^(fs.ModeDir|fs.ModeSymlink|0o755))
		}
		must.LessEq(t, testLimit, size)
	})
}
