package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// fileServer serves texts by their paths, and counts how often it has sent each.
type fileServer struct {
	URL string

	mu    sync.Mutex
	files map[string]string
	sent  map[string]int
}

func newFileServer(t *testing.T, files map[string]string) *fileServer {
	f := &fileServer{files: files, sent: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		defer f.mu.Unlock()
		text, found := f.files[r.URL.Path]
		w.Header().Set("ETag", `"`+checksumOf(text)+`"`)
		switch {
		case r.URL.Path == "/denied":
			w.WriteHeader(http.StatusForbidden)
		case !found:
			http.NotFound(w, r)
		case r.Header.Get("If-None-Match") == w.Header().Get("ETag"):
			w.WriteHeader(http.StatusNotModified)
		default:
			f.sent[r.URL.Path]++
			fmt.Fprint(w, text)
		}
	}))
	t.Cleanup(server.Close)
	f.URL = server.URL
	return f
}

// set removes the file if text is empty.
func (f *fileServer) set(path, text string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.files[path] = text; text == "" {
		delete(f.files, path)
	}
}

func (f *fileServer) times(path string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.sent[path]
}

func checksumOf(text string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))) }

// tarball takes items such as "name=text".
func tarball(t *testing.T, items ...string) string {
	var out bytes.Buffer
	zipper := gzip.NewWriter(&out)
	w := tar.NewWriter(zipper)
	for _, item := range items {
		name, text, _ := strings.Cut(item, "=")
		must.NoError(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(text))}))
		fmt.Fprint(w, text)
	}
	must.NoError(t, w.Close())
	must.NoError(t, zipper.Close())
	return out.String()
}

func artifact(source string, lines ...string) string {
	return fmt.Sprintf("artifact {\nsource = %q\n%s\n}\n", source, strings.Join(lines, "\n"))
}

func (s *site) awaitCached(n int) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("the cache has %d downloads", n), func() bool {
		folders, _ := os.ReadDir(s.path(".reconcile/artifacts"))
		return len(folders) == n
	})
}

func (s *site) awaitArtifactError(task, reason, text string) {
	s.t.Helper()
	s.await(task+"/artifact", "says "+text, func(r api.Resource) bool { return r.Reason == reason && strings.Contains(r.Error, text) })
}

func TestAnArtifactIsFetchedOnceAndRolledOut(t *testing.T) {
	t.Parallel()
	const first, second = "j/g.0/w", "j/g.1/w"
	one := tarball(t, `value=one {{ env "NOMAD_ALLOC_INDEX" }}`, "old=1", "conf=archive", "lib/a=1")
	server := newFileServer(t, map[string]string{"/1.tgz": one, "/conf": "later", "/2.tgz": tarball(t, `value=two {{ env "NOMAD_ALLOC_INDEX" }}`, "lib/a=2")})
	s := newSite(t)
	job := func(source string) {
		s.write("job.hcl", oneGroup("", "count = 2\nupdate {\nmax_parallel = 1\nmin_healthy_time = \"1ms\"\n}\n"+witness("w",
			artifact(server.URL+source)+artifact(server.URL+"/conf")+"template {\nsource = \"local/value\"\ndestination = \"local/value\"\n}\n"+
				"service {\nname = \"w\"\ncheck {\ntype = \"script\"\ncommand = \"/bin/sh\"\nargs = [\"-c\", \"! test -e local/sick\"]\ninterval = \"1s\"\ntimeout = \"10s\"\n}\n}\n")))
	}
	job("/1.tgz?checksum=" + checksumOf(one))
	s.do("validate", "--strict", "job.hcl")
	must.StrContains(t, s.do("graph", "job.hcl"), "download "+strings.TrimPrefix(server.URL, "http://")+"/1.tgz")
	must.StrContains(t, s.do("plan", "job.hcl"), "/1.tgz has not been downloaded yet")
	must.Zero(t, server.times("/1.tgz"))

	r := s.start("run", "job.hcl")
	s.awaitNote(first, "start", "one 0")
	s.awaitNote(second, "start", "one 1")
	must.Eq(t, "later", s.read(s.taskPath(first, "local/conf")))

	// The task's own changes stand, and a restore needs no server.
	must.NoError(t, os.WriteFile(s.taskPath(first, "local/lib/a"), []byte("mine"), 0o600))
	r.kill()
	r = s.start("run", "job.hcl")
	s.quiesce(first)
	s.do("reload")
	must.StrContains(t, s.do("plan", "job.hcl"), "No changes.")
	must.Eq(t, "mine", s.read(s.taskPath(first, "local/lib/a")))
	must.Len(t, 1, s.journal(first, "start"))
	must.Eq(t, 2, server.times("/1.tgz")+server.times("/conf"))

	// An instance keeps its files until its turn, which an unhealthy one holds up.
	job("/2.tgz")
	must.StrContains(t, s.do("plan", "job.hcl"), "restart")
	for _, task := range []string{first, second} {
		s.await(task, "is healthy", func(r api.Resource) bool { return r.Healthy })
	}
	for _, task := range []string{first, second} {
		must.NoError(t, os.WriteFile(s.taskPath(task, "local/sick"), nil, 0o600))
	}
	s.do("reload")
	r.expect("restarted", 1)
	waiting := first
	if s.read(s.taskPath(first, "local/old")) == "" {
		waiting = second
	}
	must.Eq(t, "1", s.read(s.taskPath(waiting, "local/old")))
	for _, task := range []string{first, second} {
		must.NoError(t, os.Remove(s.taskPath(task, "local/sick")))
	}
	must.Eq(t, 2, s.awaitNote(first, "start", "two 0"))
	must.Eq(t, 2, s.awaitNote(second, "start", "two 1"))
	must.Eq(t, "2", s.read(s.taskPath(first, "local/lib/a"))+s.read(s.taskPath(first, "local/old")))
	s.awaitCached(2)

	s.write("job.hcl", oneGroup("", witness("w", "")))
	s.do("reload")
	s.awaitCached(0)
	must.DirNotExists(t, s.taskPath(first, "local/lib"))
	must.Eq(t, 1, server.times("/2.tgz"))
	must.Eq(t, 0, r.interrupt())
}

func TestAnArtifactWithNoChecksumIsAskedForInEachRunAndByHand(t *testing.T) {
	t.Parallel()
	server := newFileServer(t, map[string]string{"/app": "#!/bin/sh\necho version one"})
	s := newSite(t)
	s.write("job.hcl", oneGroup(`type = "batch"`, "task \"t\" {\ndriver = \"raw_exec\"\nconfig { command = \"app\" }\n"+artifact(server.URL+"/app")+"}"))
	must.StrContains(t, s.do("run", "job.hcl"), "version one")
	must.NoError(t, os.RemoveAll(s.taskPath(theTask, "local")))
	must.StrContains(t, s.do("run", "job.hcl"), "version one")
	must.Eq(t, 1, server.times("/app"))
	server.set("/app", "#!/bin/sh\necho version two")
	must.StrContains(t, s.do("run", "job.hcl"), "version two")
	server.set("/app", "")
	output := s.do("run", "job.hcl")
	must.StrContains(t, output, "404 Not Found")
	must.StrContains(t, output, "version two")

	server.set("/value", "one")
	s.write("job.hcl", oneGroup("", witness("t", artifact(server.URL+"/value"))))
	r := s.start("run", "job.hcl")
	s.awaitNote(theTask, "start", "one")
	server.set("/value", "two")
	s.do("rotate", "t/artifact")
	must.Eq(t, 2, s.awaitNote(theTask, "start", "two"))
	s.awaitCached(1)
	must.Eq(t, 0, r.interrupt())
}

func TestADownloadThatNoTaskHasYetOutlastsACrash(t *testing.T) {
	t.Parallel()
	server := newFileServer(t, map[string]string{"/early": "1"})
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("t", artifact(server.URL+"/early")+artifact(server.URL+"/value"))))
	r := s.start("run", "job.hcl")
	r.expect("fetched", 1)
	r.expect("waits for artifact", 1)
	r.kill()
	must.NoError(t, os.Mkdir(s.path(".reconcile/artifacts/half-filled"), 0o700))
	server.set("/value", "one")
	r = s.start("run", "job.hcl")
	s.awaitNote(theTask, "start", "one")
	s.awaitCached(2)
	must.Eq(t, 1, server.times("/early"))
	must.Eq(t, 0, r.interrupt())
}

func TestLaunchesShareOneDownload(t *testing.T) {
	t.Parallel()
	server := newFileServer(t, map[string]string{"/1": "a", "/2": "b", "/3": "c", "/4": "d"})
	s := newSite(t)
	s.write("job.hcl", oneGroup("type = \"batch\"\nparameterized { meta_required = [\"url\"] }", shellTask("t", "test -s local/in", artifact("${NOMAD_META_url}", `mode = "file"`, `destination = "local/in"`))))
	r := s.start("run", "job.hcl")
	s.awaitEngine()
	for _, name := range []string{"/1", "/1", "/2", "/1", "/3", "/4"} {
		s.do("dispatch", "j", "--wait", "--meta", "url="+server.URL+name)
	}
	must.Eq(t, 1, server.times("/1"))
	s.awaitCached(3)
	must.Eq(t, 0, r.interrupt())
}

func TestEachLaunchRunsWhatTheServerHasThoughThatSendsNoValidator(t *testing.T) {
	t.Parallel()
	var version atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "version", version.Load()) }))
	t.Cleanup(server.Close)
	s := newSite(t)
	s.write("job.hcl", oneGroup("type = \"batch\"\nparameterized {}", shellTask("t", "cat local/in", artifact(server.URL+"/in"))))
	r := s.start("run", "job.hcl")
	s.awaitEngine()
	for range 3 {
		want := fmt.Sprint("version ", version.Add(1))
		s.do("dispatch", "j", "--wait")
		r.expect(want, 1)
	}
	must.Eq(t, 0, r.interrupt())
}

func TestAnEngineInACrashLoopSparesAnArtifactsServer(t *testing.T) {
	t.Parallel()
	good := strings.Repeat("1", 2<<20)
	server := newFileServer(t, map[string]string{"/big": strings.Repeat("0", 2<<20)})
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("t", artifact(server.URL+"/big?checksum="+checksumOf(good)))))
	for range 3 {
		r := s.start("run", "job.hcl")
		r.expect("should be sha256", 1)
		r.kill()
	}
	server.set("/big", good)
	r := s.start("run", "job.hcl")
	r.expect("the next download is put off", 1)
	s.do("rotate", "t/artifact")
	r.expect("started g/t", 1)
	must.Eq(t, 4, server.times("/big"))
	must.Eq(t, 0, r.interrupt())
}

func TestAFailedArtifactShowsNoSecretAndHarmsNoTask(t *testing.T) {
	t.Parallel()
	server := newFileServer(t, map[string]string{"/value": "one", "/evil.tgz": tarball(t, "value=evil", "../../../evil=1"), "/big.tgz": tarball(t, "value="+strings.Repeat("0", 1<<20))})
	s := newSite(t)
	job := func(path string) {
		source := strings.Replace(server.URL, "://", "://me:canary@", 1) + path + "token=canary"
		s.write("job.hcl", oneGroup("", witness("t", artifact(source, `max_size = "64KiB"`, `headers { X-Token = "canary" }`))))
	}
	job("/denied?")
	output, code := s.try("run", "job.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "/denied: access denied: the server answered 403")

	job("/value?")
	r := s.start("run", "--log-level", "trace", "job.hcl")
	s.awaitNote(theTask, "start", "one")
	for path, want := range map[string][2]string{
		"/absent?":   {"error", "404"},
		"/evil.tgz?": {"bad_archive", `"../../../evil" is outside the destination`},
		"/big.tgz?":  {"too_large", "max_size of 64KiB"},
		"/value?checksum=" + checksumOf("two") + "&": {"checksum_mismatch", "should be " + checksumOf("two")},
	} {
		job(path)
		output += s.do("plan", "job.hcl") + s.do("graph", "job.hcl") + s.do("reload")
		s.awaitArtifactError(theTask, want[0], want[1])
		output += s.do("status") + s.do("status", "--json")
		s.awaitCached(1)
		must.Eq(t, "one", s.read(s.taskPath(theTask, "local/value")))
	}
	job("/value?")
	s.do("reload")
	s.quiesce(theTask)
	must.Len(t, 1, s.journal(theTask, "start"))
	job("/value?archive=rar&")
	invalid, _ := s.try("validate", "job.hcl")
	must.StrContains(t, invalid, "must be false or one of")
	must.StrNotContains(t, output+invalid+s.do("events")+r.output(), "canary")
	must.Eq(t, 0, r.interrupt())
}

func TestAnArtifactTakesItsRequestFromASecretBlock(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.Header.Get("X-Token"), "canary") {
			w.WriteHeader(http.StatusForbidden)
		} else if strings.Contains(r.URL.Path, "absent") {
			http.NotFound(w, r)
		}
		fmt.Fprint(w, len(r.URL.Path))
	}))
	t.Cleanup(server.Close)
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("t", "secret \"s\" {\nprovider = \"nomad\"\npath = \"app\"\n}\n"+
		artifact("${secret.s.url}", `mode = "file"`, `destination = "local/value"`, `headers { X-Token = "${secret.s.token}" }`))))
	put := func(url, token string) { s.do("var", "put", "app", "url="+url, "token="+token) }
	put(server.URL+"/canary", "canary")
	output := s.do("validate", "--strict", "job.hcl") + s.do("graph", "job.hcl") + s.do("plan", "job.hcl")
	r := s.start("run", "job.hcl")
	s.awaitNote(theTask, "start", "7")
	put(server.URL+"/canary", "canary2")
	r.expect("fetched", 2)
	put(server.URL+"/canary/absent", "canary2")
	s.awaitArtifactError(theTask, "error", "404")
	output += s.do("status")
	put("canary", "canary2")
	s.awaitArtifactError(theTask, "error", "makes no valid request")
	put(server.URL+"/canary/2", "canary2")
	must.Eq(t, 2, s.awaitNote(theTask, "start", "9"))
	must.StrNotContains(t, output+s.do("status")+r.output(), "canary")
	must.Eq(t, 0, r.interrupt())
}

func TestASlowDownloadShowsProgressAndAStalledOneTimesOut(t *testing.T) {
	t.Parallel()
	finish := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for ticks := time.Tick(20 * time.Millisecond); ; {
			fmt.Fprint(w, strings.Repeat("x", 100))
			if w.(http.Flusher).Flush(); r.URL.Path == "/stalls" {
				<-r.Context().Done()
			}
			select {
			case <-finish:
				return
			case <-r.Context().Done():
				return
			case <-ticks:
			}
		}
	}))
	t.Cleanup(server.Close)
	s := newSite(t)
	s.write("job.hcl", oneGroup(`type = "batch"`, shellTask("t", "true", "input_timeout = \"3s\"\n"+artifact(server.URL+"/slow"))+
		shellTask("u", "true", "input_timeout = \"4s\"\n"+artifact(server.URL+"/stalls"))))
	r := s.start("run", "job.hcl")
	r.expect("g/u cannot start: after 4s it still lacks artifact", 1)
	must.StrContains(t, s.do("status"), "/slow: received ")
	close(finish)
	must.Eq(t, 1, r.wait())
	must.StrContains(t, r.output(), "started g/t")
	s.awaitCached(1)
}

func TestAnArtifactThatWouldFillTheDiskLosesNothing(t *testing.T) {
	t.Parallel()
	s := newFaultDisk(t)
	server := newFileServer(t, map[string]string{
		"/1.tgz": tarball(t, "value=one"), "/huge.tgz": tarball(t, "value=huge", "data="+strings.Repeat("0", 5<<20)),
		"/2.tgz": tarball(t, "value=two", "z="+strings.Repeat("0", 1<<20)),
	})
	job := func(path string) { s.write("job.hcl", oneGroup("", witness("t", artifact(server.URL+path)))) }
	job("/1.tgz")
	r := s.start("run", "job.hcl")
	s.awaitNote(theTask, "start", "one")

	job("/huge.tgz")
	s.do("reload")
	s.awaitArtifactError(theTask, "disk_failing", "artifacts: no space left on device")
	s.awaitCached(1)

	// There is room for the download, and none for the task's copy of it.
	must.NoError(t, os.WriteFile(s.path(".reconcile/ballast"), make([]byte, 2<<20), 0o600))
	job("/2.tgz")
	s.do("reload")
	s.awaitArtifactError(theTask, "disk_failing", "g.0/t: no space left on device")
	s.eventually("nothing is left between two attempts", func() bool {
		left, _ := filepath.Glob(s.taskPath(theTask, "local/*"))
		return len(left) == 2
	})
	must.Eq(t, "one", s.read(s.taskPath(theTask, "local/value")))

	must.NoError(t, os.Remove(s.path(".reconcile/ballast")))
	must.Eq(t, 2, s.awaitNote(theTask, "start", "two"))
	must.Eq(t, 1, server.times("/2.tgz"))
	must.Eq(t, 0, r.interrupt())
}

func TestAContainersUserGetsAnArtifactWithChown(t *testing.T) {
	t.Parallel()
	podman := servers.StartPodman(t)
	podman.AddImage(t, "localhost/named:1", "USER app")
	server := newFileServer(t, map[string]string{"/a.tgz": tarball(t, "d/private=text"), "/run": "#!/bin/sh\ncd /local; echo $(cat mine/d/private; stat -c ' %u' mine/d run); touch mine/new"})
	s := newSite(t)
	s.env = []string{"DOCKER_HOST=" + podman.Host}
	s.write("job.hcl", oneGroup(`type = "batch"`, "task \"t\" {\ndriver = \"docker\"\nconfig {\nimage = \"localhost/named:1\"\nnetwork_mode = \"host\"\ncommand = \"/local/run\"\n}\n"+
		artifact(server.URL+"/a.tgz", "chown = true", `destination = "local/mine"`)+artifact(server.URL+"/run")+"}"))
	must.StrContains(t, s.do("run", "job.hcl"), "text 60010 0")
}
