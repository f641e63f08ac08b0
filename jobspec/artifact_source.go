package jobspec

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

// Download is something to fetch. Only what String returns may be shown.
type Download struct {
	// URL is for Git if that is set, and may then be in scp's form.
	URL string
	Git bool

	Insecure bool  // any certificate is trusted
	MaxSize  int64 // in bytes, both as it comes and unpacked

	Headers     map[string]string
	Checksum    Checksum
	ChecksumURL string // of a list that has the checksum
	Packing     Packing

	Ref    string
	Depth  int
	SSHKey []byte

	// Secrets are the texts that Hide replaces. They are no part of the request.
	Secrets []string `json:"-"`
}

// Hide replaces the download's Secrets in a text.
func (d Download) Hide(text string) string {
	for _, secret := range d.Secrets {
		if len(secret) >= shortestHidden {
			text = strings.ReplaceAll(text, secret, Mask)
		}
	}
	return text
}

// Checksum is what a file must hash to. The zero value asks for nothing.
type Checksum struct {
	Algorithm string // md5, sha1, sha256 or sha512
	Hex       string // in lower case
}

func (c Checksum) String() string { return c.Algorithm + ":" + c.Hex }

// ParseChecksum reads ALGORITHM:HEX, or HEX alone, whose length then tells the algorithm.
func ParseChecksum(text string) (Checksum, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	named, digits, hasName := strings.Cut(text, ":")
	if !hasName {
		digits = text
	}
	algorithm := map[int]string{32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}[len(digits)]
	if _, err := hex.DecodeString(digits); err != nil || algorithm == "" || (hasName && named != algorithm) {
		return Checksum{}, errors.New("the checksum must be md5:, sha1:, sha256: or sha512: and then 32, 40, 64 or 128 hexadecimal digits, or file: and a URL")
	}
	return Checksum{algorithm, digits}, nil
}

// IsTree reports whether it may hold more than one file.
func (d Download) IsTree() bool { return d.Git || d.Packing.Archive != "" }

// Pinned reports whether it can only ever have one content.
func (d Download) Pinned() bool {
	_, err := hex.DecodeString(d.Ref)
	return d.Checksum != Checksum{} || (err == nil && (len(d.Ref) == 40 || len(d.Ref) == 64))
}

// String returns the host and the path, with no user, password or query.
func (d Download) String() string { return d.Hide(d.hostAndPath()) }

func (d Download) hostAndPath() string {
	if m := scpForm().FindStringSubmatch(d.URL); m != nil {
		return m[1] + "/" + strings.TrimPrefix(m[2], "/")
	}
	u, err := url.Parse(d.URL)
	if err != nil {
		return ""
	}
	return u.Host + u.EscapedPath()
}

// formats has each name that the archive option takes, which is also a file's ending.
// One that ends in another comes before it.
var formats = [...]struct {
	name string
	Packing
}{
	{"zip", Packing{Archive: "zip"}}, {"tar", Packing{Archive: "tar"}},
	{"tar.gz", Packing{"tar", "gz"}}, {"tgz", Packing{"tar", "gz"}}, {"gz", Packing{Compression: "gz"}},
	{"tar.bz2", Packing{"tar", "bz2"}}, {"tbz2", Packing{"tar", "bz2"}}, {"bz2", Packing{Compression: "bz2"}},
	{"tar.xz", Packing{"tar", "xz"}}, {"txz", Packing{"tar", "xz"}}, {"xz", Packing{Compression: "xz"}},
	{"tar.zst", Packing{"tar", "zst"}}, {"tzst", Packing{"tar", "zst"}}, {"zst", Packing{Compression: "zst"}},
}

// Packing is how a download is packed. The zero value is a plain file.
type Packing struct {
	Archive     string // tar or zip
	Compression string // gz, bz2, xz or zst
}

// unsupportedSource names a kind of source that only Nomad fetches from.
type unsupportedSource string

func (u unsupportedSource) Error() string { return string(u) + " is not supported" }

var (
	scpForm      = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\w[\w.-]*@(\w[\w.-]*):(.+)$`) })
	forcedGetter = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^([A-Za-z0-9]+)::(.+)$`) })
)

// foreign names the source that a prefix or a scheme stands for. Separator is what follows that.
func foreign(name, separator string) unsupportedSource {
	switch name {
	case "s3":
		return "S3"
	case "gcs", "gs":
		return "Google Cloud Storage"
	case "hg":
		return "Mercurial"
	case "file":
		return "a path on the host"
	}
	return unsupportedSource(name + separator)
}

// parseSource reads [git::]ADDRESS[//SUBPATH][?QUERY]. An option is the same as a parameter
// of the query, and overrides it. Those that are not for us go to the server.
func (a *Artifact) parseSource() error {
	text, getter := strings.TrimSpace(a.Source), ""
	if m := forcedGetter().FindStringSubmatch(text); m != nil {
		getter, text = m[1], m[2]
	}
	text, _, _ = strings.Cut(text, "#")
	address, rawQuery, _ := strings.Cut(text, "?")
	address, a.Subpath = cutSubpath(address)
	if err := a.locate(getter, address); err != nil {
		return err
	}
	q := parameters{options: maps.Clone(a.Options), query: strings.FieldsFunc(rawQuery, func(c rune) bool { return c == '&' })}
	var err error
	if a.Download.Git {
		err = a.gitOptions(&q)
	} else {
		err = a.httpOptions(&q)
	}
	if a.Subpath == "" || err != nil {
		return err
	}
	if !a.Download.IsTree() {
		return errors.New(`"//" in a source picks a part of an archive or a repository, and this one is neither`)
	}
	a.Subpath = path.Clean(strings.TrimLeft(a.Subpath, "/"))
	if _, err := path.Match(a.Subpath, ""); err != nil || !fs.ValidPath(a.Subpath) {
		return errors.New(`what follows "//" in the source must be a path or a pattern inside it`)
	}
	return nil
}

func cutSubpath(address string) (rest, subpath string) {
	start := 0
	if i := strings.Index(address, "://"); i >= 0 {
		start = i + len("://")
	}
	rest, subpath, _ = strings.Cut(address[start:], "//")
	return address[:start] + rest, subpath
}

// locate works out the URL, and whether it is for Git.
func (a *Artifact) locate(getter, address string) error {
	d := &a.Download
	host, rest, _ := strings.Cut(address, "/")
	switch {
	case getter != "" && !slices.Contains([]string{"git", "http", "https"}, getter):
		return foreign(getter, "::")
	case strings.Contains(address, "://"):
	case scpForm().MatchString(address):
		d.URL, d.Git = address, true
		return nil
	case host == "github.com" || host == "gitlab.com" || host == "bitbucket.org":
		parts := strings.SplitN(rest, "/", 3)
		if len(parts) < 2 {
			return fmt.Errorf("the source must name a repository, as %s/OWNER/NAME", host)
		}
		if len(parts) == 3 {
			a.Subpath = path.Join(parts[2], a.Subpath)
		}
		getter, address = "git", "https://"+host+"/"+parts[0]+"/"+strings.TrimSuffix(parts[1], ".git")+".git"
	case strings.HasSuffix(host, ".amazonaws.com"):
		return foreign("s3", "")
	case strings.HasSuffix(host, ".googleapis.com"):
		return foreign("gcs", "")
	case host == "" || host[0] == '.':
		return foreign("file", "")
	default:
		return unsupportedSource(`an address with no "https://"`)
	}
	u, err := url.Parse(address)
	if err != nil {
		return errors.New("the source is not a valid URL; a password in it needs its special characters written as %XX")
	}
	d.URL, d.Git = address, getter == "git" || u.Scheme == "git" || u.Scheme == "ssh"
	if !slices.Contains([]string{"http", "https", "git", "ssh"}, u.Scheme) {
		return foreign(u.Scheme, "://")
	}
	if u.Hostname() == "" || u.Host[0] == '-' {
		return errors.New("the source's URL has no host")
	}
	if password, _ := u.User.Password(); strings.HasPrefix(u.User.Username(), "-") && u.Scheme == "ssh" || strings.ContainsFunc(u.User.Username()+password, unicode.IsControl) {
		return errors.New("the user or the password in the source's URL has a character that cannot be sent")
	}
	if name := path.Base(u.Path); !strings.HasSuffix(u.Path, "/") && isFilename(name) {
		a.Filename = name
	}
	return nil
}

func isFilename(name string) bool {
	return fs.ValidPath(name) && name != "." && len(name) <= 255 && !strings.ContainsAny(name, "/\x00")
}

// parameters is a query with the options on top. It keeps the query's bytes and order,
// which a signed URL depends on.
type parameters struct {
	options map[string]string
	query   []string
}

// take removes a parameter, and returns its value.
func (p *parameters) take(name string) (value string, found bool) {
	p.query = slices.DeleteFunc(p.query, func(pair string) bool {
		key, escaped, _ := strings.Cut(pair, "=")
		if key == name {
			var err error
			if value, err = url.PathUnescape(escaped); err != nil { // keeps the + of base64
				value = escaped
			}
			found = true
		}
		return key == name
	})
	if option, ok := p.options[name]; ok {
		value, found = option, true
		delete(p.options, name)
	}
	return strings.TrimSpace(value), found
}

// rest returns what has not been taken, as the end of a URL.
func (p *parameters) rest() string {
	for _, name := range slices.Sorted(maps.Keys(p.options)) {
		value, _ := p.take(name)
		p.query = append(p.query, url.QueryEscape(name)+"="+url.QueryEscape(value))
	}
	if len(p.query) == 0 {
		return ""
	}
	return "?" + strings.Join(p.query, "&")
}

func (a *Artifact) httpOptions(q *parameters) (err error) {
	d := &a.Download
	sum, _ := q.take("checksum")
	if list, ok := strings.CutPrefix(sum, "file:"); ok {
		if u, err := url.Parse(list); err != nil || (u.Scheme != "http" && u.Scheme != "https") {
			return errors.New("a checksum that starts with file: needs an http or https URL after that")
		}
		d.ChecksumURL = list
	} else if sum != "" {
		if d.Checksum, err = ParseChecksum(sum); err != nil {
			return err
		}
	}

	if err := a.setPacking(q.take("archive")); err != nil {
		return err
	}
	if name, stated := q.take("filename"); stated {
		a.Filename = name
	}
	if !isFilename(a.Filename) {
		a.Filename = ""
	}
	if a.Filename == "" && !d.IsTree() && !a.AsFile {
		return errors.New(`the file needs a name with no slash in it: end the URL in one, set the filename option, or use mode = "file"`)
	}
	d.URL += q.rest()
	return nil
}

// setPacking goes by the archive option if that is stated, and else by the file's name.
func (a *Artifact) setPacking(option string, stated bool) error {
	var names []string
	for _, f := range formats {
		if names = append(names, f.name); f.name == option || (!stated && strings.HasSuffix(a.Filename, "."+f.name)) {
			a.Download.Packing, a.Filename = f.Packing, strings.TrimSuffix(a.Filename, "."+f.name)
			return nil
		}
	}
	if on, err := strconv.ParseBool(option); option != "" && (on || err != nil) {
		return fmt.Errorf("the archive option must be false or one of %s", strings.Join(names, ", "))
	}
	return nil
}

func (a *Artifact) gitOptions(q *parameters) (err error) {
	d := &a.Download
	if d.Ref, _ = q.take("ref"); strings.HasPrefix(d.Ref, "-") || strings.ContainsAny(d.Ref, ": ") || strings.ContainsFunc(d.Ref, unicode.IsControl) {
		return errors.New("the ref option must be a branch, a tag or a commit")
	}
	if depth, stated := q.take("depth"); stated {
		if d.Depth, err = strconv.Atoi(depth); err != nil || d.Depth < 0 {
			return errors.New("the depth option must be a number of commits")
		}
	}
	if key, _ := q.take("sshkey"); key != "" {
		if d.SSHKey, err = base64.StdEncoding.DecodeString(key); err != nil {
			return errors.New("the sshkey option must be a private key in base64")
		}
	}
	if q.rest() != "" {
		return unsupportedSource("Git with an option other than ref, depth and sshkey")
	}
	if repository, file, found := strings.Cut(d.URL, ".git/"); found && a.AsFile && a.Subpath == "" {
		d.URL, a.Subpath = repository+".git", file
	}
	if a.Filename = path.Base(a.Subpath); !isFilename(a.Filename) {
		a.Filename = ""
	}
	return nil
}
