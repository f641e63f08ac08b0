package identity

import (
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/reconcile/reconcile/engine/internal/resource"
)

func facts(v *resource.Value) []resource.Fact {
	token, err := jwt.ParseSigned(string(v.Answer.Text), []jose.SignatureAlgorithm{jose.ES256, jose.RS256})
	var claims jwt.Claims
	if err != nil || token.UnsafeClaimsWithoutVerification(&claims) != nil { // we signed it
		return nil
	}
	return []resource.Fact{
		{Name: "Subject", Value: claims.Subject},
		{Name: "Audience", Value: strings.Join(claims.Audience, ", ")},
		{Name: "Issuer", Value: claims.Issuer},
		{Name: "Key ID", Value: token.Headers[0].KeyID},
	}
}
