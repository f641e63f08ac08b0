package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

// refuseRequests answers with a problem each request for a certificate that contains the bytes
// of key, or each one if key is nil. It returns their count.
func (w *acmeWorld) refuseRequests(key []byte, kind, detail string) *atomic.Int32 {
	refused := new(atomic.Int32)
	w.Intercept(func(out http.ResponseWriter, r *http.Request, next http.Handler) {
		body, _ := io.ReadAll(r.Body)
		var signed struct{ Payload string }
		var finalize struct{ CSR string }
		_ = json.Unmarshal(body, &signed) // other requests have no CSR
		payload, _ := base64.RawURLEncoding.DecodeString(signed.Payload)
		_ = json.Unmarshal(payload, &finalize)
		if csr, _ := base64.RawURLEncoding.DecodeString(finalize.CSR); len(csr) == 0 || !bytes.Contains(csr, key) {
			r.Body = io.NopCloser(bytes.NewReader(body))
			next.ServeHTTP(out, r)
			return
		}
		refused.Add(1)
		out.Header().Set("Content-Type", "application/problem+json")
		out.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(out, `{"type": "urn:ietf:params:acme:error:%s", "detail": %q, "status": 400}`, kind, detail)
	})
	return refused
}

func TestACMEReusedKeyIsReplacedOnlyWhenTheCARefusesIt(t *testing.T) {
	t.Parallel()
	s, w := newSite(t), newACMEWorld(t, 90*24*time.Hour)
	s.write("job.hcl", strings.Replace(w.job(w.byHTTP(), 1, "www.example.test"), "dns_names", "reuse_key = true\ndns_names", 1))
	r := s.start("run", "job.hcl")
	s.quiesce(theTask)
	leaf := s.leaf("c")

	for kind, detail := range map[string]string{"badPublicKey": "forbidden", "badCSR": "invalid public key in CSR: public key is forbidden"} {
		blocked := leaf.RawSubjectPublicKeyInfo
		refused := w.refuseRequests(blocked, kind, detail)
		s.do("rotate", "certificate.c")
		leaf = s.nextLeaf(leaf)
		must.NotEq(t, blocked, leaf.RawSubjectPublicKeyInfo)
		must.Eq(t, 1, refused.Load())
	}
	must.Eq(t, 3, w.Counts().Orders)
	s.eventually("the new key is logged", func() bool { return strings.Contains(r.output(), "refuses a key that reuse_key kept") })

	w.refuseRequests(nil, "badCSR", "the name is too long")
	s.try("rotate", "certificate.c")
	s.eventually("the refusal is logged", func() bool { return strings.Contains(r.output(), "the name is too long") })
	w.Intercept(nil)
	s.do("rotate", "certificate.c")
	must.Eq(t, leaf.RawSubjectPublicKeyInfo, s.nextLeaf(leaf).RawSubjectPublicKeyInfo)
}
