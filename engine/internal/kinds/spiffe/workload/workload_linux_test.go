package workload

import (
	"context"
	"crypto/x509"
	"encoding/asn1"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	pb "github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
	"github.com/spiffe/go-spiffe/v2/workloadapi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/reconcile/reconcile/engine/internal/kinds/spiffe"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

func mustFail(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	must.Eq(t, code, status.Code(err), must.Sprint(err))
	must.ErrorContains(t, err, text)
}

func TestEveryCallNeedsTheSecurityHeader(t *testing.T) {
	r := newRig(t, "/", "")
	client, _ := r.raw()
	for _, header := range [][]string{nil, {securityHeader, "True"}, {securityHeader, ""}} {
		ctx := metadata.AppendToOutgoingContext(t.Context(), header...)
		for _, err := range []error{
			errOf(first(client.FetchX509SVID(ctx, &pb.X509SVIDRequest{}))),
			errOf(first(client.FetchX509Bundles(ctx, &pb.X509BundlesRequest{}))),
			errOf(first(client.FetchJWTBundles(ctx, &pb.JWTBundlesRequest{}))),
			errOf(client.FetchJWTSVID(ctx, &pb.JWTSVIDRequest{Audience: []string{"a"}})),
			errOf(client.ValidateJWTSVID(ctx, &pb.ValidateJWTSVIDRequest{Audience: "a", Svid: "b"})),
		} {
			mustFail(t, err, codes.InvalidArgument, "security header")
		}
	}
}

func TestRefusalsHaveTheirCodes(t *testing.T) {
	r := newRig(t, "/", "")
	client, ctx := r.raw()
	token := func(id string, audience ...string) error {
		return errOf(client.FetchJWTSVID(ctx, &pb.JWTSVIDRequest{SpiffeId: id, Audience: audience}))
	}
	must.NoError(t, token("spiffe://reconcile/j/t/t", slices.Repeat([]string{strings.Repeat("a", 1024)}, 16)...))
	mustFail(t, token(""), codes.InvalidArgument, "needs an audience")
	mustFail(t, token("", "a", ""), codes.InvalidArgument, "needs an audience")
	mustFail(t, token("", slices.Repeat([]string{"a"}, 17)...), codes.InvalidArgument, "16 audiences")
	mustFail(t, token("", strings.Repeat("a", 1025)), codes.InvalidArgument, "1024 bytes")
	mustFail(t, token("spiffe://reconcile/j/t/other", "a"), codes.PermissionDenied, "no identity but")
	mustFail(t, errOf(client.ValidateJWTSVID(ctx, &pb.ValidateJWTSVIDRequest{Svid: "b"})), codes.InvalidArgument, "are needed")
	mustFail(t, errOf(client.ValidateJWTSVID(ctx, &pb.ValidateJWTSVIDRequest{Audience: "a"})), codes.InvalidArgument, "are needed")
	mustFail(t, errOf(client.ValidateJWTSVID(ctx, &pb.ValidateJWTSVIDRequest{Audience: "a", Svid: strings.Repeat("b", maxRequest)})), codes.ResourceExhausted, "larger than max")
	mustFail(t, errOf(first(client.FetchWITSVID(ctx, &pb.WITSVIDRequest{}))), codes.Unimplemented, "")
	mustFail(t, errOf(first(client.FetchWITBundles(ctx, &pb.WITBundlesRequest{}))), codes.Unimplemented, "")

	short, cancel := context.WithCancel(ctx)
	defer cancel()
	for range spiffe.MaxStreams {
		must.NoError(t, errOf(first(client.FetchX509Bundles(short, &pb.X509BundlesRequest{}))))
	}
	mustFail(t, errOf(first(client.FetchX509SVID(ctx, &pb.X509SVIDRequest{}))), codes.ResourceExhausted, "128 streams")
	cancel()
	r.untilNoStream()
	must.NoError(t, errOf(first(client.FetchX509SVID(ctx, &pb.X509SVIDRequest{}))))
}

func TestCallsThatSendNoRequestAndConnectionsAreBounded(t *testing.T) {
	r := newRig(t, "/", "")
	_, ctx := r.raw()
	conn := r.dial()
	token := func() error {
		return errOf(pb.NewSpiffeWorkloadAPIClient(conn).FetchJWTSVID(ctx, &pb.JWTSVIDRequest{Audience: []string{"a"}}))
	}
	short, cancel := context.WithCancel(ctx)
	defer cancel()
	for range maxCalls {
		must.NoError(t, errOf(conn.NewStream(short, &grpc.StreamDesc{ClientStreams: true}, pb.SpiffeWorkloadAPI_FetchJWTSVID_FullMethodName)))
	}
	mustFail(t, token(), codes.ResourceExhausted, "1024 calls under way")
	cancel()
	r.until("the calls have ended", func() bool { return token() == nil })

	for open := 1; open <= maxConnections; open++ {
		another, err := net.Dial("unix", r.path())
		must.NoError(t, err)
		t.Cleanup(func() { _ = another.Close() })
		_, err = another.Read(make([]byte, 1)) // the server speaks first
		must.Eq(t, open == maxConnections, err != nil)
	}
}

func TestReflectionListsTheWorkloadAPI(t *testing.T) {
	r := newRig(t, "/", "")
	_, ctx := r.raw()
	stream, err := reflection.NewServerReflectionClient(r.dial()).ServerReflectionInfo(ctx)
	must.NoError(t, err)
	must.NoError(t, stream.Send(&reflection.ServerReflectionRequest{MessageRequest: &reflection.ServerReflectionRequest_ListServices{}}))
	answer, err := stream.Recv()
	must.NoError(t, err)
	must.StrContains(t, answer.String(), "SpiffeWorkloadAPI")
}

func TestCertificatesMeetTheX509SVIDSpecification(t *testing.T) {
	id := "spiffe://example.org/" + strings.Repeat("a", 2048-len("spiffe://example.org/"))
	r := newRig(t, "/", "id = \""+id+"\"\ndns_names = [\"localhost\"]")
	got, err := r.judge().FetchX509Context(t.Context())
	must.NoError(t, err)
	must.Len(t, 1, got.SVIDs)
	verified, chains, err := x509svid.Verify(got.DefaultSVID().Certificates, got.Bundles)
	must.NoError(t, err)
	must.Eq(t, id, verified.String())

	leaf, root := chains[0][0], chains[0][1]
	must.Len(t, 1, leaf.URIs)
	must.Eq(t, []string{"localhost"}, leaf.DNSNames)
	must.NotEq(t, "", leaf.Subject.String()) // or its names would have to be critical
	must.True(t, leaf.BasicConstraintsValid && !leaf.IsCA && root.IsCA)
	must.Eq(t, x509.KeyUsageDigitalSignature, leaf.KeyUsage)
	must.Eq(t, x509.KeyUsageCertSign, root.KeyUsage&(x509.KeyUsageCertSign|x509.KeyUsageDigitalSignature))
	must.Eq(t, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}, leaf.ExtKeyUsage)
	for _, c := range chains[0] {
		var critical bool
		for _, e := range c.Extensions {
			critical = critical || (e.Critical && e.Id.Equal(asn1.ObjectIdentifier{2, 5, 29, 15}))
		}
		must.True(t, critical, must.Sprint("key usage must be critical"))
	}

	client, ctx := r.raw()
	svids, err := first(client.FetchX509SVID(ctx, &pb.X509SVIDRequest{}))
	must.NoError(t, err)
	must.Eq(t, id, svids.GetSvids()[0].GetSpiffeId())
	must.NoError(t, errOf(x509.ParsePKCS8PrivateKey(svids.GetSvids()[0].GetX509SvidKey())))
	must.MapEmpty(t, svids.GetFederatedBundles())
	bundles, err := first(client.FetchX509Bundles(ctx, &pb.X509BundlesRequest{}))
	must.NoError(t, err)
	must.Eq(t, map[string][]byte{"spiffe://example.org": root.Raw}, bundles.GetBundles())
}

func partOf(t *testing.T, token string, i int) (part map[string]any) {
	text, err := base64.RawURLEncoding.DecodeString(strings.Split(token, ".")[i])
	must.NoError(t, err)
	must.NoError(t, json.Unmarshal(text, &part))
	return part
}

func TestTokensVerifyAcrossAKeyRotationUntilTheyExpire(t *testing.T) {
	r := newRigAt(t, -rotationTime, "/", `jwt_ttl = "30m"`)
	judge, ctx := r.judge(), t.Context()
	fetch := func(audience ...string) string {
		svid, err := judge.FetchJWTSVID(ctx, jwtsvid.Params{Audience: audience[0], ExtraAudiences: audience[1:]})
		must.NoError(t, err)
		must.Eq(t, audience, svid.Audience)
		return svid.Marshal()
	}
	fetch("ab", "cd")
	fetch("a", "bcd")
	old := fetch("db")
	must.SliceContainsAll(t, []string{"alg", "kid", "typ"}, slices.Collect(maps.Keys(partOf(t, old, 0))))
	must.Eq(t, []any{"ES256", "JWT"}, []any{partOf(t, old, 0)["alg"], partOf(t, old, 0)["typ"]})
	must.SliceContainsAll(t, []string{"sub", "aud", "exp", "iat"}, slices.Collect(maps.Keys(partOf(t, old, 1))))

	r.rotate("issuer.ES256")
	r.skip(rotationTime)
	r.until("the next key signs", func() bool { return partOf(t, fetch("db"), 0)["kid"] != partOf(t, old, 0)["kid"] })
	bundles, err := judge.FetchJWTBundles(ctx)
	must.NoError(t, err)
	for _, token := range []string{old, fetch("db")} {
		must.NoError(t, errOf(jwtsvid.ParseAndValidate(token, bundles, []string{"db"})))
		svid, err := judge.ValidateJWTSVID(ctx, token, "db")
		must.NoError(t, err)
		must.Eq(t, "spiffe://reconcile/j/t/t", svid.ID.String())
		mustFail(t, errOf(judge.ValidateJWTSVID(ctx, token, "other")), codes.InvalidArgument, "another audience")
	}
	r.skip(19*time.Minute + 30*time.Second)
	mustFail(t, errOf(judge.ValidateJWTSVID(ctx, old, "db")), codes.InvalidArgument, "expired")
}

func TestAStreamGetsOnlyWhatDiffers(t *testing.T) {
	r := newRig(t, "/", "")
	client, ctx := r.raw()
	svids, err := client.FetchX509SVID(ctx, &pb.X509SVIDRequest{})
	must.NoError(t, err)
	bundles, err := client.FetchX509Bundles(ctx, &pb.X509BundlesRequest{})
	must.NoError(t, err)
	svid, _ := svids.Recv()
	roots, _ := bundles.Recv()

	must.NoError(t, errOf(r.judge().FetchX509SVID(ctx)))
	r.poke()
	r.rotate(address)
	renewed, err := svids.Recv()
	must.NoError(t, err)
	must.NotEq(t, svid.GetSvids()[0].GetX509Svid(), renewed.GetSvids()[0].GetX509Svid())
	must.Eq(t, svid.GetSvids()[0].GetBundle(), renewed.GetSvids()[0].GetBundle())
	r.rotate("signer.default")
	more, err := bundles.Recv()
	must.NoError(t, err)
	must.Greater(t, len(roots.GetBundles()["spiffe://reconcile"]), len(more.GetBundles()["spiffe://reconcile"]))
}

// freezable is a connection whose process can be stopped.
type freezable struct {
	*net.UnixConn
	frozen *sync.RWMutex
}

func (c freezable) Read(b []byte) (int, error) {
	raw, _ := c.SyscallConn()
	// This waits for bytes, and takes none.
	if err := raw.Read(func(fd uintptr) bool {
		_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
		return !errors.Is(err, syscall.EAGAIN)
	}); err != nil {
		return 0, err
	}
	c.frozen.RLock()
	defer c.frozen.RUnlock()
	return c.UnixConn.Read(b)
}

func trusted(v *resource.Value) (n int) {
	for _, m := range v.Marks {
		if m.Subject == "signer.default" && m.Role == resource.Trusts {
			n++
		}
	}
	return n
}

func TestAFrozenClientLagsAndHoldsUpNoOtherStream(t *testing.T) {
	r := newRig(t, "/", "")
	r.holdClock()
	var frozen sync.RWMutex
	slow, ctx := r.raw(grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: r.path()})
		return freezable{conn, &frozen}, err
	}))
	must.NoError(t, errOf(first(slow.FetchX509Bundles(ctx, &pb.X509BundlesRequest{}))))
	quick, _ := r.raw()
	stream, err := quick.FetchX509SVID(ctx, &pb.X509SVIDRequest{})
	must.NoError(t, errOf(first(stream, err)))
	r.untilStreams(resource.StreamCurrent, 2)

	frozen.Lock()
	thaw := sync.OnceFunc(frozen.Unlock)
	defer thaw()
	r.rotate("signer.default")
	must.NoError(t, errOf(stream.Recv()))
	r.until("the update is on its way", func() bool { return r.value().Socket.Count()[resource.StreamSending] > 0 })
	r.skip(6 * time.Second)
	r.untilError("has stopped reading its FetchX509Bundles stream")
	r.untilStreams(resource.StreamCurrent, 1)
	must.Eq(t, 1, trusted(r.value()))

	thaw()
	r.untilStreams(resource.StreamCurrent, 2)
	must.Eq(t, 2, trusted(r.value()))
	must.NoError(t, r.view(address).Err)
}

func TestAClientThatPollsIsWaitedForUntilItsNextFetch(t *testing.T) {
	r := newRig(t, "/", "")
	for roots := 2; roots < 6; roots++ {
		poll := func() {
			must.NoError(t, errOf(workloadapi.FetchX509Bundles(t.Context(), workloadapi.WithAddr("unix://"+r.path()))))
			r.untilNoStream()
		}
		poll()
		r.rotate("signer.default")
		r.untilStreams(resource.StreamAway, 1)
		must.Eq(t, roots-1, trusted(r.value()))
		poll()
		must.Eq(t, roots, trusted(r.value()))
		r.rotate("signer.default") // which waits for a pass
		r.moveToNextKey()
	}
}

func TestAClientThatTakesNoMessageLagsOnceItsWindowIsFull(t *testing.T) {
	r := newRig(t, "/", "")
	r.holdClock()
	client, ctx := r.raw(grpc.WithStaticStreamWindowSize(64 << 10))
	must.NoError(t, errOf(client.FetchX509SVID(ctx, &pb.X509SVIDRequest{})))
	stream, err := client.FetchX509SVID(ctx, &pb.X509SVIDRequest{})
	must.NoError(t, errOf(first(stream, err)))
	r.until("one lags", func() bool {
		r.rotate(address)
		must.NoError(t, errOf(stream.Recv()))
		r.skip(100 * time.Millisecond)
		return r.value().Socket.Count()[resource.StreamLagging] > 0
	})
	r.untilStreams(resource.StreamCurrent, 1)
	r.untilStreams(resource.StreamLagging, 1)

	// Nor does it, or a connection that never speaks, keep the engine from stopping.
	silent, err := net.Dial("unix", r.path())
	must.NoError(t, err)
	defer silent.Close()
	r.stop()
	must.FileNotExists(t, r.path())
}

func TestWhatATaskLeavesInPlaceOfItsSocketIsReplaced(t *testing.T) {
	r := newRig(t, "/", "")
	outside := filepath.Join(t.TempDir(), "outside")
	must.NoError(t, os.WriteFile(outside, nil, 0o644))
	for _, plant := range []func(string) error{
		func(path string) error { return os.Symlink(outside, path) },
		func(path string) error { return os.MkdirAll(path+"/a", 0o700) },
		func(path string) error { return syscall.Mkfifo(path, 0o600) },
	} {
		planted := r.loop.Do(t.Context(), address, loop.Call{Before: func(loop.Node) error { return errors.Join(os.Remove(r.path()), plant(r.path())) }})
		must.NoError(t, <-planted)
		must.NoError(t, errOf(r.judge().FetchX509SVID(t.Context())))
		must.FileMode(t, r.path(), os.ModeSocket|0o600)
	}
	must.FileMode(t, outside, 0o644)
}
