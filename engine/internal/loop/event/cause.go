package event

import (
	"errors"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// Cause is one step in the chain of what led to something. The zero value is none.
type Cause struct {
	Reason Reason
	Text   string

	// Address is the resource whose change this is, if it is one.
	Address loop.Address
}

// The causes that many kinds of resource have.
var (
	AskedFor     = ByHand.Because("asked for by hand")
	BlockChanged = Edited.Because("its block changed")
	HadExpired   = Expired.Because("it had expired")
	ClockSetBack = ClockWrong.Because("the clock was set back")
	NotInJob     = LeftJob.Because("it is no longer in the job")
)

// Changed is the cause that an input or a source gives its readers.
func Changed(what string) Cause { return InputChanged.Because(what + " changed") }

// UnknownUntilRead is the cause of what a plan makes from a source that it does not ask.
func UnknownUntilRead(source string) Cause {
	return InputUnknown.Because("its content is unknown until " + source + " is read")
}

// CauseOf returns an error as a cause.
func CauseOf(err error) Cause { return ReasonOf(err).Because(err.Error()) }

// None reports whether c is the zero value.
func (c Cause) None() bool { return c == Cause{} }

// List returns c alone, or nothing if it is none.
func (c Cause) List() []Cause {
	if c.None() {
		return nil
	}
	return []Cause{c}
}

// Err returns the cause as an error.
func (c Cause) Err() error { return c.Reason.Wrap(errors.New(c.Text)) }

// Texts returns what people read of causes.
func Texts(causes []Cause) (texts []string) {
	for _, c := range causes {
		texts = append(texts, c.Text)
	}
	return texts
}

// Addresses returns the address of each cause, or nil if none has one.
func Addresses(causes []Cause) (addresses []loop.Address) {
	if slices.ContainsFunc(causes, func(c Cause) bool { return c.Address != "" }) {
		for _, c := range causes {
			addresses = append(addresses, c.Address)
		}
	}
	return addresses
}

// At gives the first causes their addresses, in place.
func At(causes []Cause, addresses ...loop.Address) []Cause {
	for i := range min(len(causes), len(addresses)) {
		causes[i].Address = addresses[i]
	}
	return causes
}

// Split returns causes as records keep them: their texts, and beside those their reasons.
func Split(causes []Cause) (texts []string, reasons []Reason) {
	for _, c := range causes {
		reasons = append(reasons, c.Reason)
	}
	return Texts(causes), reasons
}

// Join undoes [Split]. A record of the first release has no reasons.
func Join(texts []string, reasons []Reason) (causes []Cause) {
	for i, text := range texts {
		reason := Unrecorded
		if i < len(reasons) {
			reason = reasons[i]
		}
		causes = append(causes, reason.Because(text))
	}
	return causes
}

// Chain is the causes of a stored value, nearest first.
type Chain struct {
	Texts   []string `json:"cause,omitempty"`
	Reasons []Reason `json:"cause_reasons,omitempty"`

	Addresses []loop.Address `json:"cause_addresses,omitempty"`
}

// ChainOf returns the stored form of causes.
func ChainOf(causes ...Cause) (c Chain) {
	c.Texts, c.Reasons = Split(causes)
	c.Addresses = Addresses(causes)
	return c
}

// Causes returns the causes of the chain.
func (c Chain) Causes() []Cause { return At(Join(c.Texts, c.Reasons), c.Addresses...) }
