package spiffe

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/reconcile/reconcile/jobspec"
)

// clockSkew is how far ahead the clock of a token's issuer may be. An expired token gets no such leeway.
const clockSkew = time.Minute

// algorithms are those that the JWT-SVID specification allows.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.ES256, jose.ES384, jose.ES512, jose.PS256, jose.PS384, jose.PS512,
}

// FetchJWTSVID signs a token for the task. It has no iss, so that it cannot pass for the token
// of an identity block, whose audience is not the task's to choose.
func (e *Endpoint) FetchJWTSVID(r *workload.JWTSVIDRequest) (*workload.JWTSVIDResponse, error) {
	o, err := e.begin()
	switch audience := r.GetAudience(); {
	case err != nil:
		return nil, err
	case len(audience) == 0 || slices.Contains(audience, ""):
		return nil, status.Error(codes.InvalidArgument, "a token needs an audience, and none can be empty")
	case len(audience) > maxAudiences || slices.ContainsFunc(audience, func(a string) bool { return len(a) > maxAudience }):
		return nil, status.Errorf(codes.InvalidArgument, "a token may have %d audiences, of %d bytes each", maxAudiences, maxAudience)
	case r.GetSpiffeId() != "" && r.GetSpiffeId() != o.id:
		return nil, status.Errorf(codes.PermissionDenied, "this task has no identity but %s", o.id)
	case o.signer == nil:
		return nil, errNotReady
	}
	issued := e.env.Now().Truncate(time.Second)
	expires := issued.Add(o.tokenTTL + time.Second - 1).Truncate(time.Second)
	token, err := jwt.Signed(o.signer).Claims(jwt.Claims{
		Subject: o.id, Audience: r.GetAudience(), IssuedAt: jwt.NewNumericDate(issued), Expiry: jwt.NewNumericDate(expires),
	}).Serialize()
	if err != nil {
		return nil, status.Errorf(codes.Internal, "signing: %v", err)
	}
	return &workload.JWTSVIDResponse{Svids: []*workload.JWTSVID{{SpiffeId: o.id, Svid: token}}}, nil
}

// ValidateJWTSVID checks a token against the bundles that the task has.
func (e *Endpoint) ValidateJWTSVID(r *workload.ValidateJWTSVIDRequest) (*workload.ValidateJWTSVIDResponse, error) {
	o, err := e.begin()
	switch {
	case err != nil:
		return nil, err
	case r.GetAudience() == "" || r.GetSvid() == "":
		return nil, status.Error(codes.InvalidArgument, "both an audience and a token are needed")
	case o.signer == nil:
		return nil, errNotReady
	}
	response, err := validate(r.GetSvid(), r.GetAudience(), o.bundles, e.env.Now())
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "the token is refused: %v", err)
	}
	return response, nil
}

func validate(text, audience string, bundles map[string]*bundle, now time.Time) (*workload.ValidateJWTSVIDResponse, error) {
	token, err := jwt.ParseSigned(text, algorithms)
	var claims jwt.Claims
	if err != nil || token.UnsafeClaimsWithoutVerification(&claims) != nil {
		return nil, errors.New("it is not a compact JWT that is signed with RSA or ECDSA")
	}
	header := token.Headers[0]
	if typ, set := header.ExtraHeaders[jose.HeaderType]; set && typ != "JWT" && typ != "JOSE" {
		return nil, errors.New("its typ is neither JWT nor JOSE")
	}
	domain, err := jobspec.TrustDomainOf(claims.Subject)
	if err != nil {
		return nil, fmt.Errorf("its subject %w", err)
	}
	b := bundles[domain]
	if b == nil {
		return nil, fmt.Errorf("this task has no bundle of the trust domain %s", domain)
	}
	signedBy := func(key jose.JSONWebKey) bool {
		return (header.KeyID == "" || header.KeyID == key.KeyID) && token.Claims(key.Key) == nil
	}
	switch {
	case !slices.ContainsFunc(b.keys, signedBy):
		return nil, fmt.Errorf("no key of the trust domain %s has signed it", domain)
	case claims.Expiry == nil:
		return nil, errors.New("it has no exp")
	case !now.Before(claims.Expiry.Time()):
		return nil, errors.New("it has expired")
	case claims.NotBefore != nil && now.Add(clockSkew).Before(claims.NotBefore.Time()):
		return nil, errors.New("it is not valid yet")
	case !claims.Audience.Contains(audience):
		return nil, errors.New("it is for another audience")
	}
	response := &workload.ValidateJWTSVIDResponse{SpiffeId: claims.Subject, Claims: new(structpb.Struct)}
	if token.UnsafeClaimsWithoutVerification(response.Claims) != nil {
		return nil, errors.New("its claims do not decode")
	}
	return response, nil
}
